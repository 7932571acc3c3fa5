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
target_link_libraries(tape_test_support PUBLIC tape::tape Catch2::Catch2 fmt::fmt ZLIB::ZLIB Threads::Threads)

# A glob, so that a new test file needs no entry here. A folder with a CMakeLists.txt builds its own tests.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
foreach(folder IN ITEMS cuda distributed onnx)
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
add_executable(tape_tests ${sources})
tape_warnings(tape_tests)
target_link_libraries(tape_tests PRIVATE tape_test_support)

foreach(cpu IN ITEMS auto baseline)
  add_test(NAME tape_tests_${cpu} COMMAND tape_tests)
  # Some tests ask for more threads than there are cores, where spinning would starve the others.
  set_tests_properties(tape_tests_${cpu} PROPERTIES ENVIRONMENT "TAPE_CPU=${cpu};OMP_WAIT_POLICY=passive")
endforeach()
