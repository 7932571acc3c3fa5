#include "tape/onnx/export/translate.h"

#include <map>

#include "tape/core/fail.h"
#include "tape/dispatch/state.h"
#include "tape/onnx/export/mapping.h"

namespace tape::detail::exporter {
namespace {

const Mapping* find_mapping(std::string_view primitive) {
  for (const auto family : {elementwise_mappings, layout_mappings, indexing_mappings, reduction_mappings,
                            row_mappings, product_mappings, window_mappings}) {
    const std::span<const Mapping> mappings = family();
    const auto found = std::ranges::find(mappings, primitive, &Mapping::primitive);
    if (found != mappings.end()) return &*found;
  }
  return nullptr;
}

std::string describe_write(const VariableCell& state, const Site& site) {
  const std::string at = site.op != nullptr ? fmt::format(" ({})", site_text(site)) : "";
  switch (state.kind) {
    case StateKind::generator:
      return fmt::format(
          "It draws random numbers from a generator{}: call layers in nn::Mode::inference, or make the noise "
          "an input. ",
          at);
    case StateKind::optimizer: return fmt::format("It steps an optimizer{}. ", at);
    case StateKind::variable: break;
  }
  return fmt::format("It assigns {}{}: return the new value instead. ",
                     state.name.empty() ? "a variable" : fmt::format("the variable '{}'", state.name), at);
}

class Translator {
 public:
  explicit Translator(const Program& program)
      : program_(program),
        values_(program.size()),
        states_(program.states.size()),
        operations_(program.operations.size()) {}

  OnnxGraph run() && {
    for (NodeId id = 0; id < program_.size(); ++id) {
      graph_.site = program_.site(id);
      if (!program_.nodes[id].expands) translate_node(id);
    }
    if (!writes_.empty()) {
      std::string all;
      for (const auto& [kind, text] : writes_) all += text;
      fail("the function writes state, which a file cannot do. {}", all.substr(0, all.size() - 2));
    }
    graph_.site = {};
    for (const NodeId result : program_.results) {
      if (result == no_node) fail("the function's result {} is undefined", graph_.outputs.size());
      graph_.outputs.push_back(use(result).id);
    }
    prune(graph_);
    for (const OnnxNode& node : graph_.nodes) {
      if (node.op == refusal_op) fail("{}: {}", site_text(node.site), node.attribute<std::string>("reason"));
    }
    return std::move(graph_);
  }

 private:
  struct KnownOperation {
    const Mapping* mapping;
    AttributeList attributes;
  };

  void translate_node(NodeId id) {
    const Node& node = program_.nodes[id];
    const TensorSpec& spec = program_.spec(id);
    switch (node.role) {
      case Role::argument:
        values_[id] =
            add_node(graph_, {input_op, {}, spec.dtype, spec.shape, {{"index", std::int64_t{node.index}}}});
        return;
      case Role::read:
      case Role::peek: values_[id] = state_value(node.index); return;
      case Role::write: return write_state(node.index, program_.input(id, 0));
      case Role::op:
        if (node.spec != 0) values_[id] = translate_op(id, id, 0);
        return;
      case Role::part: values_[id] = translate_op(program_.input(id, 0), id, node.index); return;
      case Role::constant:
      case Role::call: return;
    }
  }

  // The trace shares equal constants, which at another batch size may differ. So each use has its own.
  Value use(NodeId id) {
    const Node& node = program_.nodes[id];
    return node.role == Role::constant ? constant_of(graph_, program_.constants[node.index]) : values_[id];
  }

  Value state_value(std::uint32_t index) {
    const Variable& variable = program_.states[index].variable;
    if (!states_[index]) {
      states_[index] = add_node(
          graph_,
          {.op = variable_op, .dtype = variable.dtype(), .shape = variable.shape(), .variable = variable});
    }
    return states_[index];
  }

  void write_state(std::uint32_t index, NodeId from) {
    const Value value = use(from);
    if (!program_.states[index].local && value.id != state_value(index).id) {
      const VariableCell& cell = Access::cell(program_.states[index].variable);
      writes_.emplace(cell.kind, describe_write(cell, value.node().site));
    }
    states_[index] = value;
  }

  Value translate_op(NodeId op, NodeId result, std::uint32_t output) {
    const Operation& operation = program_.operation(op);
    std::optional<KnownOperation>& known = operations_[program_.nodes[op].index];
    if (!known) known.emplace(find_mapping(operation.name), operation.op().listed_attributes(true));
    OpUse used{graph_, operation.structure, known->attributes, {}, output, program_.spec(result)};
    Value value;
    if (known->mapping == nullptr) {
      value = used.refuse(fmt::format("ONNX has no op for the primitive {}", operation.name));
    } else {
      for (const NodeId from : program_.inputs(op)) {
        const Value x = use(from);
        const DType wide = x.dtype() == DType::uint8 ? DType::int32 : compute_dtype(x.dtype());
        used.inputs.push_back(known->mapping->inputs == Mapping::Inputs::widened ? cast(x, wide) : x);
      }
      value = known->mapping->write(used);
    }
    const auto computed = program_.folded.find(result);
    if (computed != program_.folded.end() && value.is(refusal_op))
      return constant_of(graph_, computed->second);
    value = cast(value, used.result.dtype);
    if (computed != program_.folded.end()) value.node().value = computed->second;
    return value;
  }

  const Program& program_;
  OnnxGraph graph_;
  Values values_, states_;
  std::vector<std::optional<KnownOperation>> operations_;
  std::map<StateKind, std::string> writes_;  // the first of each kind
};

}  // namespace

Value OpUse::refuse(std::string reason) const {
  return add_node(graph, {refusal_op, {}, result.dtype, result.shape, {{"reason", std::move(reason)}}});
}

OnnxGraph translate(const Program& program) { return Translator(program).run(); }

bool has_mapping(std::string_view primitive) { return find_mapping(primitive) != nullptr; }

}  // namespace tape::detail::exporter
