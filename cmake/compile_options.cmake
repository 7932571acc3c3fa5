# For every target of ours. All options are private, so none reaches a user's code.
function(tape_warnings target)
  # In a unity build, locals would shadow the private names of other files.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic $<$<NOT:$<BOOL:${CMAKE_UNITY_BUILD}>>:-Wshadow>
                                           $<$<BOOL:${TAPE_WERROR}>:-Werror>)
endfunction()

function(tape_library_options target)
  tape_warnings(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  # Kernels move floats as integers of the same size. They ignore errno and traps, which would stop loops
  # from vectorising, and never fuse a multiply and an add unasked, which would change bits between builds.
  target_compile_options(${target} PRIVATE -fno-strict-aliasing -fno-math-errno -fno-trapping-math -ffp-contract=off
                                           -fno-semantic-interposition)
endfunction()
