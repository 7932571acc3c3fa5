include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS tape EXPORT tape-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tape TYPE INCLUDE)
install(FILES ${tape_single_header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tape/single_header)

set(tape_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tape)
install(EXPORT tape-targets NAMESPACE tape:: DESTINATION ${tape_package_dir})
configure_package_config_file(cmake/tape-config.cmake.in tape-config.cmake INSTALL_DESTINATION ${tape_package_dir}
                              PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(tape-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tape-config.cmake ${PROJECT_BINARY_DIR}/tape-config-version.cmake
        DESTINATION ${tape_package_dir})

# Both kinds of package name the very libraries that this build used, wherever they are. Finding them again
# could give another version of fmt, or the OpenMP runtime of another compiler.
get_target_property(tape_fmt_is_imported fmt::fmt IMPORTED)
set(tape_fmt_library fmt)
if(tape_fmt_is_imported)
  get_target_property(tape_fmt_library fmt::fmt LOCATION)
endif()
set(tape_linked ${tape_fmt_library} ${ZLIB_LIBRARIES} ${OpenMP_CXX_LIBRARIES} ${tape_cuda_libraries})
if(tape_with_onednn)
  list(PREPEND tape_linked ${TAPE_ONEDNN_LIBRARY})
endif()
set(tape_link_flags "")
foreach(library IN LISTS tape_linked)
  cmake_path(GET library PARENT_PATH folder)
  cmake_path(GET library STEM name)
  string(REGEX REPLACE "^lib" "" name ${name})
  # Only our compiler knows that it has libomp in a folder of its own.
  if(folder AND (name STREQUAL "omp" OR NOT folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES))
    list(APPEND tape_link_flags -L${folder} -Wl,-rpath,${folder})
  endif()
  list(APPEND tape_link_flags -l${name})
endforeach()
list(APPEND tape_link_flags -pthread)
if(BUILD_SHARED_LIBS)
  list(JOIN tape_link_flags " " tape_pc_private_libs)
else()
  list(JOIN tape_link_flags " " tape_pc_libs)
  list(TRANSFORM tape_link_flags REPLACE ".+" "$<INSTALL_INTERFACE:\\0>")
  target_link_libraries(tape INTERFACE ${tape_link_flags})
endif()
# Relative to the file itself, so that the install can be moved.
file(RELATIVE_PATH tape_pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tape.pc.in tape.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tape.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
