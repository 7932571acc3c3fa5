if(NOT TARGET tape_onnx)
  return()
endif()

add_executable(onnx_node_tests node_tests.cpp)
tape_warnings(onnx_node_tests)
target_compile_options(onnx_node_tests PRIVATE -O0)
target_link_libraries(onnx_node_tests PRIVATE tape::onnx fmt::fmt)
add_executable(onnx_run_model EXCLUDE_FROM_ALL tools/run_model.cpp)
tape_warnings(onnx_run_model)
target_link_libraries(onnx_run_model PRIVATE tape::onnx)
find_path(TAPE_ONNX_TEST_DATA node/test_abs/model.onnx PATHS /usr/share/libonnx-testdata/data)
if(TAPE_ONNX_TEST_DATA)
  add_test(NAME onnx_node_tests COMMAND onnx_node_tests ${TAPE_ONNX_TEST_DATA}/node 862)
  add_test(NAME onnx_old_opsets COMMAND onnx_node_tests ${TAPE_ONNX_TEST_DATA}/pytorch-converted 81)
else()
  message(WARNING "ONNX's own tests are left out; on Debian they are in libonnx-testdata")
endif()

# The tests write their models in ONNX's text syntax, whose parser is in the main library.
find_library(TAPE_ONNX_LIBRARY onnx REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(tape_onnx_tests ${sources} model_text.cpp)
tape_warnings(tape_onnx_tests)
# In the other files, `onnx` means tape::onnx.
set_property(SOURCE model_text.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
set_property(SOURCE model_text.cpp PROPERTY COMPILE_DEFINITIONS ONNX_ML=1 ONNX_NAMESPACE=onnx)
target_include_directories(tape_onnx_tests SYSTEM PRIVATE ${TAPE_ONNX_INCLUDE_DIR})
target_link_libraries(tape_onnx_tests PRIVATE tape_test_support tape::onnx ${TAPE_ONNX_LIBRARY}
                                              ${TAPE_ONNX_PROTO_LIBRARY} protobuf::libprotobuf)
add_test(NAME tape_onnx_tests COMMAND tape_onnx_tests)

if(TARGET onnx_fine_tune)
  set(fixtures ${CMAKE_CURRENT_SOURCE_DIR}/fixtures)
  add_test(NAME onnx_fine_tune COMMAND onnx_fine_tune ${fixtures}/residual_dynamo.onnx
                                       ${fixtures}/stripes.safetensors tuned.onnx)
  set_tests_properties(onnx_fine_tune PROPERTIES PASS_REGULAR_EXPRESSION "before 0\\.[0-6].*after (1\\.|0\\.9)")
endif()

get_property(tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${tests} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
