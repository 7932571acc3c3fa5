# tape::header_only: the generated single header, and the headers that it needs.
set(tape_generated_includes ${PROJECT_BINARY_DIR}/include)
set(tape_single_header ${tape_generated_includes}/tape/single_header/tape.hpp)
file(GLOB_RECURSE tape_joined_files CONFIGURE_DEPENDS include/*.h src/*.h src/*.cpp)
add_custom_command(
  OUTPUT ${tape_single_header}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${tape_single_header} -P ${CMAKE_CURRENT_LIST_DIR}/make_single_header.cmake
  DEPENDS ${tape_joined_files} CMakeLists.txt cmake/make_single_header.cmake cmake/tape.hpp.in
  COMMENT "Making the single header"
  VERBATIM)
add_custom_target(tape_single_header DEPENDS ${tape_single_header})
# So that the install is complete once the library is built.
add_dependencies(tape tape_single_header)

add_library(tape_header_only INTERFACE)
add_library(tape::header_only ALIAS tape_header_only)
add_dependencies(tape_header_only tape_single_header)
target_compile_features(tape_header_only INTERFACE cxx_std_20)
target_include_directories(tape_header_only INTERFACE ${tape_generated_includes}/tape/single_header
                                                      ${tape_generated_includes})
foreach(dependency IN ITEMS Eigen3::Eigen fmt::fmt)
  target_include_directories(tape_header_only SYSTEM INTERFACE
                             $<TARGET_PROPERTY:${dependency},INTERFACE_INCLUDE_DIRECTORIES>)
endforeach()
