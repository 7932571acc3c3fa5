# The tape's own tests, built on the installed single header alone. See scripts/check-install.
cmake_minimum_required(VERSION 3.22)
project(header_only_tests LANGUAGES CXX)

find_package(tape 0.1 REQUIRED COMPONENTS header_only)
find_package(Catch2 REQUIRED)
cmake_path(SET tests NORMALIZE ${PROJECT_SOURCE_DIR}/../..)

# The tests include these by name.
foreach(header IN ITEMS tape nn io linalg eigen dlpack format)
  file(CONFIGURE OUTPUT redirected/tape/${header}.h CONTENT "#include <tape.hpp>\n")
endforeach()
file(CONFIGURE OUTPUT implementation.cpp CONTENT "#define TAPE_IMPLEMENTATION\n#include <tape.hpp>\n")
add_library(implementation OBJECT ${PROJECT_BINARY_DIR}/implementation.cpp)
target_compile_definitions(implementation PRIVATE TAPE_PRIVATE_EIGEN TAPE_WITH_IO TAPE_WITH_LINALG)
target_include_directories(implementation PUBLIC ${PROJECT_BINARY_DIR}/redirected ${tests})
target_link_libraries(implementation PUBLIC tape::header_only z)

file(GLOB sources ${tests}/autodiff/*_test.cpp)
add_executable(tape_tests ${sources} ${tests}/support/checks.cpp ${tests}/support/main.cpp)
set_target_properties(tape_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_property(SOURCE ${tests}/support/main.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(tape_tests PRIVATE implementation Catch2::Catch2)

add_executable(lifetimes ${tests}/embedding/lifetimes.cpp)
target_compile_definitions(lifetimes PRIVATE TAPE_WITH_IO TAPE_WITH_EIGEN TAPE_WITH_DLPACK TAPE_WITH_FORMAT
                                             FMT_HEADER_ONLY)
target_link_libraries(lifetimes PRIVATE implementation)

add_executable(curve_fit ${tests}/../examples/curve_fit.cpp)
target_compile_definitions(curve_fit PRIVATE TAPE_WITH_LINALG FMT_HEADER_ONLY)
target_link_libraries(curve_fit PRIVATE implementation)
