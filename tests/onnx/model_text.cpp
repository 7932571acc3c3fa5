#include "model_text.h"

#include <google/protobuf/text_format.h>
#include <google/protobuf/unknown_field_set.h>
#include <onnx/defs/parser.h>

#include <algorithm>

#include "support/files.h"

namespace tape::testing {
namespace {

void merge_text(const std::string& text, google::protobuf::Message& message) {
  if (!google::protobuf::TextFormat::MergeFromString(text, &message))
    throw std::logic_error("bad text: " + text);
}

template <class Message>
Message parse_syntax(const std::string& text) {
  Message message;
  const auto status = ::onnx::OnnxParser::Parse(message, text.c_str());
  if (!status.IsOK()) throw std::logic_error(status.ErrorMessage());
  return message;
}

void leave_out_inputs(::onnx::GraphProto& graph) {
  for (::onnx::NodeProto& node : *graph.mutable_node()) {
    std::replace(node.mutable_input()->begin(), node.mutable_input()->end(), std::string("_"), std::string());
    for (::onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) leave_out_inputs(*attribute.mutable_g());
    }
  }
}

}  // namespace

std::string model_bytes(const std::string& graph, int opset, const std::string& patch) {
  const std::string text =
      R"(<ir_version: 8, opset_import: ["": )" + std::to_string(opset) + R"(, "test": 1]> main )" + graph;
  auto model = parse_syntax<::onnx::ModelProto>(text);
  leave_out_inputs(*model.mutable_graph());
  merge_text(patch, model);
  return model.SerializeAsString();
}

std::string tensor_bytes(const std::string& text) {
  ::onnx::TensorProto tensor;
  merge_text(text, tensor);
  return tensor.SerializeAsString();
}

std::string function_bytes(const std::string& text, int opset) {
  const std::string header = R"(<domain: "test", opset_import: ["": )" + std::to_string(opset) + "]> ";
  return parse_syntax<::onnx::FunctionProto>(header + text).SerializeAsString();
}

std::string node_bytes(const std::string& text) {
  return parse_syntax<::onnx::NodeProto>(text).SerializeAsString();
}

std::string attribute_bytes(const std::string& text) {
  return parse_syntax<::onnx::AttributeProto>(text).SerializeAsString();
}

std::string proto_field(int number, const std::string& bytes) {
  google::protobuf::UnknownFieldSet fields;
  fields.AddLengthDelimited(number, bytes);
  std::string encoded;
  fields.SerializeToString(&encoded);
  return encoded;
}

std::string model_as_text(const std::string& bytes) {
  ::onnx::ModelProto model;
  if (!model.ParseFromString(bytes)) throw std::logic_error("not a model");
  return model.DebugString();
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
