// From protobuf's messages to a Graph.
#include <set>

#include "tape/io/diagnostics.h"
#include "tape/onnx/import/graph_op.h"
#include "tape/onnx/import/op_resolver.h"
#include "tape/onnx/import/tensor_reader.h"

namespace tape::detail::importer {
namespace {

using io::excerpt;
using io::refuse;

GraphValue declared_value(const char* role, const proto::ValueInfoProto& value, bool in_subgraph) try {
  GraphValue declared{value.name(), {}, {}};
  const proto::TypeProto& type = value.type();
  if (!in_subgraph && type.has_sequence_type()) refuse("the type sequence is handled only inside a graph");
  if (!in_subgraph && type.has_optional_type()) refuse("the type optional is handled only inside a graph");
  if (type.has_map_type()) refuse("the type map is not handled");
  if (type.has_sparse_tensor_type()) refuse("the type sparse tensor is not handled");
  if (type.has_opaque_type()) refuse("the type opaque is not handled");
  if (const std::int64_t code = type.tensor_type().elem_type(); code != proto::TensorProto::UNDEFINED) {
    declared.dtype = element_format(code).dtype;
    declared.narrow = narrow_type(code);
  }
  if (type.tensor_type().has_shape()) {
    declared.extents.emplace();
    for (const auto& dim : type.tensor_type().shape().dim())
      declared.extents->push_back(dim.dim_value() > 0 ? dim.dim_value() : -1);
    if (!declared.extents->empty()) declared.batch = type.tensor_type().shape().dim(0).dim_param();
  }
  return declared;
} catch (const FileError& error) {
  refuse("{} {}: {}", role, excerpt(value.name()), error.what());
}

std::int64_t own_opset(const google::protobuf::RepeatedPtrField<proto::OperatorSetIdProto>& imports) {
  std::int64_t opset = 0;
  for (const auto& import : imports) {
    if (!is_own_domain(import.domain())) continue;
    if (import.version() < 1) refuse("there is no opset {}", import.version());
    if (opset != 0 && opset != import.version())
      refuse("it imports both opset {} and opset {}", opset, import.version());
    opset = import.version();
  }
  return opset;
}

class GraphReader {
 public:
  GraphReader(proto::ModelProto& model, TensorReader& tensors, OpResolver& ops)
      : model_(model), tensors_(tensors), ops_(ops), model_opset_(own_opset(model.opset_import())) {}

  ModelFile read() {
    const std::vector<proto::TensorProto*> all = tensors_within(model_);
    for (const proto::TensorProto* tensor : all) slots_.emplace(tensor, slots_.size());
    values_.resize(all.size());
    Graph graph = read_graph(*model_.mutable_graph(), {model_opset_, ""}, false);
    // What no run needs is still saved.
    for (proto::TensorProto* tensor : all)
      io::about_tensor(tensor->name(), [&] { tensors_.restore(*tensor); });
    return {std::move(graph), {nullptr, std::move(values_)}};
  }

 private:
  // Of the model or function that is being read.
  struct Owner {
    std::int64_t opset;
    std::string function;
  };

  Tensor take(proto::TensorProto& tensor) {
    Tensor value = tensors_.take(tensor);
    if (const auto slot = slots_.find(&tensor); slot != slots_.end()) values_[slot->second] = value;
    return value;
  }

  Attribute read_attribute(proto::AttributeProto& attribute, GraphNode& node) {
    using Proto = proto::AttributeProto;
    const auto take_noting_type = [&](proto::TensorProto& tensor) {
      if (const NarrowType narrow = narrow_type(tensor.data_type()))
        node.narrow_attribute = node.narrow_types[attribute.name()] = narrow;
      return take(tensor);
    };
    switch (attribute.type()) {
      case Proto::INT: return attribute.i();
      case Proto::FLOAT: return attribute.f();
      case Proto::STRING: return attribute.s();
      case Proto::TENSOR: return take_noting_type(*attribute.mutable_t());
      case Proto::INTS: return Ints(attribute.ints().begin(), attribute.ints().end());
      case Proto::FLOATS: return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
      case Proto::STRINGS:
        return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
      case Proto::TENSORS: {
        Tensors tensors;
        for (proto::TensorProto& tensor : *attribute.mutable_tensors())
          tensors.push_back(take_noting_type(tensor));
        return tensors;
      }
      default: return OpaqueAttribute{Proto::AttributeType_Name(attribute.type())};
    }
  }

  void add_attribute(proto::AttributeProto& attribute, GraphNode& node, const Owner& owner,
                     bool runs_graphs) try {
    const std::string& name = attribute.name();
    if (node.attributes.contains(name) || node.references.contains(name)) refuse("it is given twice");
    if (!attribute.ref_attr_name().empty()) {
      if (owner.function.empty()) refuse("it refers to the attribute of a function, outside any");
      node.references[name] = attribute.ref_attr_name();
    } else if (runs_graphs && attribute.type() == proto::AttributeProto::GRAPH && attribute.has_g()) {
      node.attributes[name] = std::make_shared<const Graph>(read_graph(*attribute.mutable_g(), owner, true));
    } else {
      node.attributes[name] = read_attribute(attribute, node);
    }
  } catch (const FileError& error) {
    refuse("{}: attribute {}: {}", describe(node), excerpt(attribute.name()), error.what());
  }

  GraphNodes read_nodes(google::protobuf::RepeatedPtrField<proto::NodeProto>& messages, const Owner& owner) {
    GraphNodes nodes;
    for (proto::NodeProto& from : messages) {
      GraphNode node{.op = op_name_of(from),
                     .name = from.name(),
                     .inputs = {from.input().begin(), from.input().end()},
                     .outputs = {from.output().begin(), from.output().end()},
                     .attributes = {},
                     .opset = owner.opset,
                     .owner = owner.function};
      if (DefinedFunction* function = ops_.callee(from)) node.callee = read_function(*function);
      const bool runs_graphs =
          node.callee != nullptr || (!ops_.is_custom(from) && find_graph_op(node.op) != nullptr);
      for (proto::AttributeProto& attribute : *from.mutable_attribute())
        add_attribute(attribute, node, owner, runs_graphs);
      nodes.push_back(std::make_shared<const GraphNode>(std::move(node)));
    }
    return nodes;
  }

  std::shared_ptr<const LocalFunction> read_function(DefinedFunction& defined) {
    std::shared_ptr<const LocalFunction>& known = functions_[&defined];
    if (known != nullptr) return known;
    proto::FunctionProto& from = *defined.message;
    const std::int64_t opset = own_opset(from.opset_import());
    const Owner owner{opset != 0 ? opset : model_opset_, from.name()};
    LocalFunction function{{from.input().begin(), from.input().end()},
                           {from.output().begin(), from.output().end()},
                           {{from.name(), from.domain()}, "", {}, {}, {}},
                           read_nodes(*from.mutable_node(), owner)};
    for (proto::AttributeProto& attribute : defined.defaults) {
      // Saving leaves the defaults as the file has them.
      for (const proto::TensorProto* tensor : tensors_within(attribute)) {
        if (tensor->data_location() == proto::TensorProto::EXTERNAL)
          refuse("external data in a default attribute of the function {} is not handled",
                 excerpt(from.name()));
      }
      add_attribute(attribute, function.defaults, owner, true);
    }
    return known = std::make_shared<const LocalFunction>(std::move(function));
  }

  Graph read_graph(proto::GraphProto& from, const Owner& owner, bool is_subgraph) {
    Graph graph;
    if (!from.sparse_initializer().empty())
      refuse("the sparse initialiser {} is not handled", excerpt(from.sparse_initializer(0).values().name()));
    io::check_tensor_count(from.initializer().size());
    std::set<std::string> initialized;
    for (proto::TensorProto& tensor : *from.mutable_initializer()) {
      const std::string name = tensor.name();
      if (!slots_.contains(&tensor))
        refuse("the initialiser {} of a default attribute is not handled", excerpt(name));
      io::about_tensor(name, [&] { take(tensor); });
      graph.initializers.push_back({name, slots_.at(&tensor), narrow_type(tensor.data_type())});
      initialized.insert(name);
    }
    for (const proto::ValueInfoProto& input : from.input()) {
      if (!initialized.contains(input.name()))
        graph.inputs.push_back(declared_value("input", input, is_subgraph));
    }
    graph.nodes = read_nodes(*from.mutable_node(), owner);
    for (const proto::ValueInfoProto& output : from.output())
      graph.outputs.push_back(declared_value("output", output, is_subgraph));
    return graph;
  }

  proto::ModelProto& model_;
  TensorReader& tensors_;
  OpResolver& ops_;
  std::int64_t model_opset_;
  std::unordered_map<const proto::TensorProto*, std::size_t> slots_;
  Tensors values_;
  std::map<const DefinedFunction*, std::shared_ptr<const LocalFunction>> functions_;
};

}  // namespace

ModelFile read_model(const std::filesystem::path& path, const tape::onnx::LoadOptions& options) {
  const auto outline = std::make_shared<Source::Outline>();
  proto::ModelProto& model = outline->model;
  TensorReader tensors(path, model, "an ONNX model", [&] { return model.has_graph(); });
  if (model.opset_import().empty()) refuse("it imports no opset, so it may be cut short");
  OpResolver ops(model, options);
  ops.check(model.graph(), path);
  ModelFile file = GraphReader(model, tensors, ops).read();
  file.source.outline = outline;
  file.means_its_batches = model.producer_name() == "tape";
  return file;
}

}  // namespace tape::detail::importer
