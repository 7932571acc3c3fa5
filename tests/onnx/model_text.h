// Models from text. The domain `test` is for ops that are not ONNX's.
#pragma once

#include <tape/onnx.h>

#include <string>

namespace tape::testing {

// `graph` is in ONNX's syntax, without its name, and an input `_` is left out. `patch` is a ModelProto in
// protobuf's, merged into the result.
std::string model_bytes(const std::string& graph, int opset = 21, const std::string& patch = "");
// Of a TensorProto in protobuf's syntax.
std::string tensor_bytes(const std::string& text);
// These are in ONNX's syntax. With proto_field() they make what that syntax or the installed ONNX lacks.
std::string function_bytes(const std::string& text, int opset = 21);
std::string node_bytes(const std::string& text);
std::string attribute_bytes(const std::string& text);
// A string or a message, to be appended to the message that has it.
std::string proto_field(int number, const std::string& bytes);
// In protobuf's syntax, so that files can be compared whatever the order of their fields.
std::string model_as_text(const std::string& bytes);

onnx::Model load_bytes(const std::string& bytes, const onnx::LoadOptions& options = {});
inline onnx::Model load_graph(const std::string& graph, int opset = 21) {
  return load_bytes(model_bytes(graph, opset));
}

// A model of one node, such as "Gather<axis = 1>". It leaves out the inputs that are undefined.
onnx::Model one_node(const std::string& op, const Tensors& inputs, int opset = 21, int outputs = 1);
Tensors run_node(const std::string& op, Tensors inputs, int opset, int outputs);
inline Tensor run_node(const std::string& op, const Tensors& inputs, int opset = 21) {
  return run_node(op, inputs, opset, 1)[0];
}

inline Tensor ints(const detail::Nested& values) { return tensor<std::int64_t>(values); }

}  // namespace tape::testing
