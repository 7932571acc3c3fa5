#include "model_text.h"

#include <google/protobuf/text_format.h>
#include <onnx/defs/parser.h>

#include "support/files.h"

namespace tape::testing {
namespace {

void merge_text(const std::string& text, google::protobuf::Message& message) {
  if (!google::protobuf::TextFormat::MergeFromString(text, &message))
    throw std::logic_error("bad text: " + text);
}

}  // namespace

std::string model_bytes(const std::string& graph, int opset, const std::string& patch) {
  const std::string text =
      R"(<ir_version: 8, opset_import: ["": )" + std::to_string(opset) + R"(, "test": 1]> main )" + graph;
  ::onnx::ModelProto model;
  const auto status = ::onnx::OnnxParser::Parse(model, text.c_str());
  if (!status.IsOK()) throw std::logic_error(status.ErrorMessage());
  merge_text(patch, model);
  return model.SerializeAsString();
}

std::string tensor_bytes(const std::string& text) {
  ::onnx::TensorProto tensor;
  merge_text(text, tensor);
  return tensor.SerializeAsString();
}

onnx::Model load_bytes(const std::string& bytes, const onnx::LoadOptions& options) {
  const ScratchFolder folder;
  write_file(folder / "model.onnx", bytes);
  return onnx::load(folder / "model.onnx", options);
}

onnx::Model one_node(const std::string& op, const Tensors& inputs, int opset, int outputs) {
  ::onnx::ModelProto model;
  model.ParseFromString(model_bytes("() => (float y0) { y0 = " + op + "() }", opset));
  ::onnx::GraphProto& graph = *model.mutable_graph();
  ::onnx::NodeProto& node = *graph.mutable_node(0);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    node.add_input(inputs[i].defined() ? "x" + std::to_string(i) : "");
    if (inputs[i].defined()) graph.add_input()->set_name("x" + std::to_string(i));
  }
  for (int i = 1; i < outputs; ++i) {
    node.add_output("y" + std::to_string(i));
    graph.add_output()->set_name(node.output(i));
  }
  return load_bytes(model.SerializeAsString());
}

Tensors run_node(const std::string& op, Tensors inputs, int opset, int outputs) {
  const onnx::Model model = one_node(op, inputs, opset, outputs);
  std::erase_if(inputs, [](const Tensor& x) { return !x.defined(); });
  return model(inputs);
}

}  // namespace tape::testing
