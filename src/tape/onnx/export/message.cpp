#include "tape/onnx/export/message.h"

#include <unordered_set>

#include "tape/dispatch/state.h"
#include "tape/io/diagnostics.h"
#include "tape/onnx/export/model_file.h"

namespace tape::detail::exporter {
namespace {

namespace proto = ::onnx;
using Names = std::vector<std::string>;

constexpr std::int64_t written_ir_version = 9;

proto::TensorProto::DataType data_type_of(DType dtype) {
  using Proto = proto::TensorProto;
  constexpr std::array types = {Proto::BOOL,    Proto::UINT8,    Proto::INT32, Proto::INT64,
                                Proto::FLOAT16, Proto::BFLOAT16, Proto::FLOAT, Proto::DOUBLE};
  return types[static_cast<std::size_t>(dtype)];
}

proto::AttributeProto& add_attribute(proto::NodeProto& node, std::string_view name,
                                     proto::AttributeProto::AttributeType type) {
  proto::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(std::string(name));
  attribute.set_type(type);
  return attribute;
}

void write_attribute(proto::NodeProto& node, std::string_view name, const Attribute& value) {
  using Proto = proto::AttributeProto;
  if (const auto* real = std::get_if<float>(&value)) {
    add_attribute(node, name, Proto::FLOAT).set_f(*real);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    add_attribute(node, name, Proto::STRING).set_s(*text);
  } else if (const auto* list = std::get_if<Dims>(&value)) {
    add_attribute(node, name, Proto::INTS).mutable_ints()->Add(list->begin(), list->end());
  } else {
    const auto* dtype = std::get_if<DType>(&value);
    add_attribute(node, name, Proto::INT)
        .set_i(dtype != nullptr ? std::int64_t{data_type_of(*dtype)} : std::get<std::int64_t>(value));
  }
}

proto::TypeProto::Tensor& declare(proto::ValueInfoProto& value, const std::string& name, DType dtype) {
  value.set_name(name);
  proto::TypeProto::Tensor& type = *value.mutable_type()->mutable_tensor_type();
  type.set_elem_type(data_type_of(dtype));
  return type;
}

std::string batch_name(std::size_t group) { return group == 0 ? "batch" : fmt::format("batch_{}", group); }

void collect_variables(const BatchedGraph& graph, std::map<std::uint64_t, Variable>& by_age) {
  for (const OnnxNode& node : graph.general.nodes) {
    if (node.variable) by_age.emplace(Access::cell(*node.variable).identity, *node.variable);
  }
  for (const SpecialCase& special : graph.special_cases) collect_variables(special.graph, by_age);
}

class MessageWriter {
 public:
  MessageWriter(const BatchedGraph& graph, const Signature& signature) : signature_(signature) {
    model_.set_ir_version(written_ir_version);
    model_.set_producer_name("tape");
    model_.add_opset_import()->set_version(written_opset);
    proto::GraphProto& main = *model_.mutable_graph();
    main.set_name("main");
    declare_inputs(main);
    declare_outputs(main, graph);
    add_initializers(main, graph);
    write_cases(main, graph, graph.special_cases, signature.output_names);
  }

  void write_file(const std::filesystem::path& path) { write_model_file(path, model_, values_); }

 private:
  std::string new_name(std::string_view stem) {
    std::string name(stem);
    for (std::size_t& number = next_numbers_[name]; !taken_.insert(name).second;)
      name = fmt::format("{}_{}", stem, ++number);
    return name;
  }

  void declare_inputs(proto::GraphProto& main) {
    for (const auto& [name, example, group] : signature_.inputs) {
      proto::TensorShapeProto& shape =
          *declare(*main.add_input(), new_name(name), example.dtype).mutable_shape();
      for (const std::int64_t extent : example.shape) shape.add_dim()->set_dim_value(extent);
      if (group) shape.mutable_dim(0)->set_dim_param(batch_name(*group));
    }
  }

  void declare_outputs(proto::GraphProto& main, const BatchedGraph& graph) {
    for (std::size_t i = 0; i < signature_.output_names.size(); ++i) {
      const DType dtype = graph.general.nodes[graph.general.outputs[i]].dtype;
      proto::TensorShapeProto& shape =
          *declare(*main.add_output(), new_name(signature_.output_names[i]), dtype).mutable_shape();
      for (const Extent& extent : graph.output_extents[i]) {
        proto::TensorShapeProto::Dimension& dim = *shape.add_dim();
        if (!extent) continue;
        if (extent->is_constant()) dim.set_dim_value(static_cast<std::int64_t>(extent->at({})));
        if (const std::optional<std::size_t> group = extent->plain_size())
          dim.set_dim_param(batch_name(*group));
      }
    }
  }

  // A variable whose name is free keeps it, even if that looks like the number on another's.
  void add_initializers(proto::GraphProto& main, const BatchedGraph& graph) {
    std::map<std::uint64_t, Variable> variables;
    collect_variables(graph, variables);
    io::check_tensor_count(variables.size());
    for (const auto& [identity, variable] : variables) {
      io::check_utf8_name(variable.name());
      if (!variable.name().empty() && taken_.insert(variable.name()).second)
        variable_names_[identity] = variable.name();
    }
    for (const auto& [identity, variable] : variables) {
      std::string& name = variable_names_[identity];
      if (name.empty()) name = new_name(variable.name().empty() ? "variable" : variable.name());
      proto::TensorProto& tensor = *main.add_initializer();
      tensor.set_name(name);
      describe_tensor(tensor, read_state(variable, Reading::snapshot));
    }
  }

  void describe_tensor(proto::TensorProto& tensor, const Tensor& value) {
    tensor.set_data_type(data_type_of(value.dtype()));
    tensor.mutable_dims()->Add(value.shape().begin(), value.shape().end());
    values_[&tensor] = value;
  }

  static proto::NodeProto& add_op(proto::GraphProto& into, std::string_view type, const Names& inputs,
                                  const Names& outputs) {
    proto::NodeProto& node = *into.add_node();
    node.set_op_type(std::string(type));
    node.set_name(outputs.back());
    for (const std::string& name : inputs) node.add_input(name);
    for (const std::string& name : outputs) node.add_output(name);
    return node;
  }

  // A constant is a node, because an initialiser would be trained once it is loaded.
  void write_op(proto::GraphProto& into, const OnnxNode& node, const Names& names, const std::string& name) {
    Names inputs, outputs;
    for (const NodeId input : node.inputs) inputs.push_back(input != no_node ? names[input] : "");
    for (int unused = 0; unused < node.output; ++unused) outputs.push_back(new_name("unused"));
    outputs.push_back(name);
    proto::NodeProto& written = add_op(into, node.op, inputs, outputs);
    for (const auto& [key, attribute] : node.attributes) write_attribute(written, key, attribute);
    if (node.op == constant_op)
      describe_tensor(*add_attribute(written, "value", proto::AttributeProto::TENSOR).mutable_t(),
                      node.value);
  }

  void write_nodes(proto::GraphProto& into, const OnnxGraph& graph, const Names& output_names) {
    Names names(graph.size());
    for (std::size_t i = output_names.size(); i-- > 0;) names[graph.outputs[i]] = output_names[i];
    for (NodeId id = 0; id < graph.size(); ++id) {
      const OnnxNode& node = graph.nodes[id];
      if (node.op == input_op) {
        names[id] = signature_.inputs[node.attribute<std::int64_t>("index")].name;
      } else if (node.variable) {
        names[id] = variable_names_.at(Access::cell(*node.variable).identity);
      } else {
        if (names[id].empty()) names[id] = new_name(node.op);
        write_op(into, node, names, names[id]);
      }
    }
    for (std::size_t i = 0; i < output_names.size(); ++i) {
      const std::string& name = names[graph.outputs[i]];
      if (name != output_names[i]) add_op(into, "Identity", {name}, {output_names[i]});
    }
  }

  void write_cases(proto::GraphProto& into, const BatchedGraph& graph, std::span<const SpecialCase> cases,
                   const Names& output_names) {
    if (cases.empty()) return write_nodes(into, graph.general, output_names);
    const SpecialCase& special = cases[0];
    OnnxGraph condition;
    condition.outputs = {equal(batch_size_of(condition, special.input), special.size).id};
    const Names applies = {new_name(fmt::format("batch_is_{}", special.size))};
    write_nodes(into, condition, applies);
    proto::NodeProto& choice = add_op(into, "If", applies, output_names);
    write_branch(choice, "then_branch", special.graph, special.graph.special_cases);
    write_branch(choice, "else_branch", graph, cases.subspan(1));
  }

  void write_branch(proto::NodeProto& choice, const char* name, const BatchedGraph& graph,
                    std::span<const SpecialCase> cases) {
    proto::GraphProto& branch = *add_attribute(choice, name, proto::AttributeProto::GRAPH).mutable_g();
    branch.set_name(new_name(name));
    Names results;
    for (const NodeId output : graph.general.outputs) {
      results.push_back(new_name("result"));
      declare(*branch.add_output(), results.back(), graph.general.nodes[output].dtype);
    }
    write_cases(branch, graph, cases, results);
  }

  const Signature& signature_;
  proto::ModelProto model_;
  TensorValues values_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, std::size_t> next_numbers_;
  std::unordered_map<std::uint64_t, std::string> variable_names_;
};

}  // namespace

void write_graph_file(const std::filesystem::path& path, const BatchedGraph& graph,
                      const Signature& signature) {
  MessageWriter(graph, signature).write_file(path);
}

}  // namespace tape::detail::exporter
