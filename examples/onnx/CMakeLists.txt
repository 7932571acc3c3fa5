add_executable(onnx_fine_tune fine_tune.cpp)
target_link_libraries(onnx_fine_tune PRIVATE tape::onnx fmt::fmt)
tape_warnings(onnx_fine_tune)
