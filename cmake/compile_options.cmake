# For every target of ours. All options are private, so none reaches a user's code.
function(tape_warnings target)
  # In a unity build, locals would shadow the private names of other files.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic $<$<NOT:$<BOOL:${CMAKE_UNITY_BUILD}>>:-Wshadow>
                                           $<$<BOOL:${TAPE_WERROR}>:-Werror>)
  # On ARM, GCC would note every small struct that its versions before 10 passed in another way.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-psabi>)
endfunction()

function(tape_library_options target)
  tape_warnings(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
  if(NOT PROJECT_IS_TOP_LEVEL AND NOT TAPE_INSTALL)
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  if(NOT PROJECT_IS_TOP_LEVEL)
    # The enclosing project's flags apply here too, and the kernels rely on NaN and infinity.
    target_compile_options(${target} PRIVATE -fno-fast-math)
  endif()
  # Kernels move floats as integers of the same size. They ignore errno and traps, which would stop loops
  # from vectorising, and never fuse a multiply and an add unasked, which would change bits between builds.
  target_compile_options(${target} PRIVATE -fno-strict-aliasing -fno-math-errno -fno-trapping-math -ffp-contract=off
                                           -fno-semantic-interposition)
  # Masks are combined with `|`, for vectors and scalars alike, which clang takes for a mistake.
  target_compile_options(${target} PRIVATE
                         "$<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-bitwise-conditional-parentheses;-Wno-bitwise-instead-of-logical>")
endfunction()

# For the libraries that users link.
function(tape_link_options target)
  # Without a <target>_EXPORTS macro, static and shared builds have the same objects.
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "" VERSION ${PROJECT_VERSION}
                                             SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  if(BUILD_SHARED_LIBS AND CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${exports})
    # Calls within the library stay direct, though their targets are exported.
    target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions)
    # Idle OpenMP threads would crash if dlclose() took their code away.
    target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  endif()
endfunction()
