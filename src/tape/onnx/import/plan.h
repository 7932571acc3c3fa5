// A graph made ready to run: values are numbered, and nodes are checked and in order.
#pragma once

#include "tape/nn/layer_core.h"
#include "tape/onnx/import/op.h"

namespace tape::detail::importer {

using ValueId = std::size_t;
inline constexpr ValueId no_value = SIZE_MAX;  // an input or output that is left out

struct Step {
  struct Input {
    ValueId value;
    bool is_last_use = false;
  };

  std::shared_ptr<const GraphNode> node;
  const OpSpec* spec = nullptr;  // null for a custom op
  OpKind kind = OpKind::conversion;
  Kernel kernel{};
  std::vector<Input> inputs{};
  std::vector<ValueId> outputs{};
  std::optional<std::size_t> generator{};  // among the plan's

  InputRole role(std::size_t input) const { return spec != nullptr ? spec->role(input) : InputRole::data; }
};

struct Plan {
  Device device = default_device();
  std::vector<GraphInput> inputs;  // they are the first values
  std::vector<std::string> input_names, output_names;
  Tensors constants;  // for each value; undefined unless it is known at load
  LayerContents contents;
  std::vector<ValueId> variable_values;  // for each of contents.variables
  std::vector<Step> steps;
  std::vector<ValueId> outputs;
};

// The one way into the public classes.
struct Loader {
  static tape::onnx::Node node(std::shared_ptr<const GraphNode> node) {
    return tape::onnx::Node(std::move(node));
  }
  static tape::onnx::Model model(const std::shared_ptr<const Plan>& plan) { return tape::onnx::Model(plan); }
};

// Every op of the graph must be built in or among the options.
Plan make_plan(Graph graph, const tape::onnx::LoadOptions& options);
Tensors run_plan(const Plan& plan, const Tensors& inputs, Location where);

}  // namespace tape::detail::importer
