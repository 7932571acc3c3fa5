# Builds and installs the optional library tape::<name> from src/tape/<name>, with tape-<name>.pc.
#   DESCRIPTION  one line for pkg-config
#   PC_LIBS      the link flags that a static build needs beside tape's
#   FIND         CMake code that finds those libraries for a user of the install
function(tape_add_component name)
  cmake_parse_arguments(PARSE_ARGV 1 component "" "DESCRIPTION;PC_LIBS;FIND" "")
  set(target tape_${name})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/tape/${name}/*.cpp)
  add_library(${target} ${sources})
  add_library(tape::${name} ALIAS ${target})
  tape_library_options(${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} OUTPUT_NAME tape-${name} VERSION ${PROJECT_VERSION}
                                             SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_link_libraries(${target} PUBLIC tape::tape PRIVATE fmt::fmt)

  if(tape_library_type STREQUAL "STATIC_LIBRARY")
    set(pc_libs ${component_PC_LIBS})
  else()
    set(pc_private_libs ${component_PC_LIBS})
    set(component_FIND "")
  endif()
  configure_file(cmake/component.pc.in tape-${name}.pc @ONLY)
  configure_file(cmake/component.cmake.in tape-${name}.cmake @ONLY)
  install(TARGETS ${target} EXPORT tape-${name}-targets)
  install(EXPORT tape-${name}-targets NAMESPACE tape:: DESTINATION ${tape_package_dir})
  install(FILES ${PROJECT_BINARY_DIR}/tape-${name}.cmake DESTINATION ${tape_package_dir})
  install(FILES ${PROJECT_BINARY_DIR}/tape-${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
