file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tape::tape fmt::fmt)
  tape_warnings(${name})
endforeach()

add_subdirectory(gpt2)

# These check their own results.
if(BUILD_TESTING)
  enable_testing()
  foreach(name IN ITEMS curve_fit graph_network hamiltonian_monte_carlo heat_equation private_training)
    add_test(NAME example_${name} COMMAND ${name})
    set_tests_properties(example_${name} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
  endforeach()
endif()
