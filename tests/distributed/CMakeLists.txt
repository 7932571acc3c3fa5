if(NOT TARGET tape::distributed)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(tape_distributed_tests ${sources})
target_link_libraries(tape_distributed_tests PRIVATE tape_test_support tape::distributed)
tape_warnings(tape_distributed_tests)

add_executable(tape_distributed_lifetimes lifetimes.cpp)
target_link_libraries(tape_distributed_lifetimes PRIVATE tape::distributed MPI::MPI_CXX)
target_compile_options(tape_distributed_lifetimes PRIVATE -O0)
tape_warnings(tape_distributed_lifetimes)

function(tape_add_mpi_test name ranks program)
  add_test(NAME distributed_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/launch ${ranks} $<TARGET_FILE:${program}> ${ARGN})
  # A hang is the usual way to fail. MPI leaks by design, which must not fail a build with sanitizers.
  set_tests_properties(distributed_${name} PROPERTIES TIMEOUT 300
                       ENVIRONMENT "MPIEXEC=${MPIEXEC_EXECUTABLE};ASAN_OPTIONS=detect_leaks=0")
endfunction()

# Catch2 3 shuffles the tests, with another seed on each rank.
foreach(ranks IN ITEMS 1 2 3)
  tape_add_mpi_test(on_${ranks} ${ranks} tape_distributed_tests --order decl)
endforeach()
foreach(scenario IN ITEMS own_mpi applications_mpi rank_throws rank_is_killed shared_cpus chosen_threads
                          other_threads child_exits funneled_application too_few_threads_granted)
  tape_add_mpi_test(${scenario} 3 tape_distributed_lifetimes ${scenario})
endforeach()
set_tests_properties(distributed_rank_is_killed PROPERTIES PASS_REGULAR_EXPRESSION "about to be killed"
                                                           FAIL_REGULAR_EXPRESSION "went on alone")
