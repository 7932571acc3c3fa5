find_package(Catch2 REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(tape_test_support OBJECT ${support_sources})
tape_warnings(tape_test_support)
target_include_directories(tape_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
set_property(SOURCE support/files.cpp PROPERTY COMPILE_DEFINITIONS TAPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# It must be the first to include Catch2.
set_property(SOURCE support/main.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
# The time goes into compiling the tests, not into running them.
target_compile_options(tape_test_support PUBLIC -O0)
target_link_libraries(tape_test_support PUBLIC tape::tape Catch2::Catch2 fmt::fmt ZLIB::ZLIB Threads::Threads
                                               nlohmann_json::nlohmann_json)

# A program that runs on the best kernels and on the baseline ones.
function(tape_add_tests name)
  add_executable(${name} ${ARGN})
  tape_warnings(${name})
  target_link_libraries(${name} PRIVATE tape_test_support)
  foreach(cpu IN ITEMS auto baseline)
    add_test(NAME ${name}_${cpu} COMMAND ${name})
    # Some tests ask for more threads than there are cores, where spinning would starve the others.
    set_tests_properties(${name}_${cpu} PROPERTIES ENVIRONMENT "TAPE_CPU=${cpu};OMP_WAIT_POLICY=passive")
  endforeach()
endfunction()

# A glob, so that a new test file needs no entry here. A folder with a CMakeLists.txt builds its own tests.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
foreach(folder IN ITEMS bridges cuda cuda/emulated distributed embedding onnx)
  list(FILTER sources EXCLUDE REGEX "/tests/${folder}/[^/]*$")
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

foreach(source IN LISTS sources)
  file(STRINGS ${source} opens_internals REGEX "^using namespace (tape::)?detail")
  if(opens_internals)
    set_property(SOURCE ${source} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endforeach()
tape_add_tests(tape_tests ${sources})
# On a processor with AVX-512, neither of those runs reaches many of the AVX2 loops.
add_test(NAME tape_tests_avx2 COMMAND tape_tests)
set_tests_properties(tape_tests_avx2 PROPERTIES ENVIRONMENT "TAPE_CPU=avx2;ONEDNN_MAX_CPU_ISA=AVX2;OMP_WAIT_POLICY=passive")

# The op table and the random programs again, so that their small inputs reach every path.
foreach(run IN ITEMS "0;TAPE_TEST_GUARD=end;TAPE_TEST_PROGRAMS=10" "1;TAPE_TEST_PROGRAMS=40")
  list(POP_FRONT run seed)
  add_test(NAME tape_tests_shrunk_${seed} COMMAND tape_tests "[table],[property],[windows]")
  set_tests_properties(tape_tests_shrunk_${seed} PROPERTIES ENVIRONMENT "TAPE_TEST_SHRINK=${seed};${run};OMP_WAIT_POLICY=passive")
endforeach()

# For scripts/check-arm: the tests that depend most on the processor, and are quick enough on an emulator.
if(CMAKE_CROSSCOMPILING)
  list(FILTER sources INCLUDE REGEX "/tests/(compile/|released/|ops/(table|awkward)|kernels/(vector|plain|hard))[^/]*$")
  add_executable(tape_cross_tests ${sources})
  tape_warnings(tape_cross_tests)
  target_link_libraries(tape_cross_tests PRIVATE tape_test_support)
  add_test(NAME cross_ops COMMAND tape_cross_tests ~[compile]~[plain])
  add_test(NAME cross_loops COMMAND tape_cross_tests [plain])
  add_test(NAME cross_compiled COMMAND tape_cross_tests [compile])
  set_tests_properties(cross_ops cross_loops cross_compiled PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endif()
