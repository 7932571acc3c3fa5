// A graph made ready to run: values are numbered, functions are written out, and nodes are checked and in
// order. Subgraphs share the numbering, so they read the values around them as they do their own.
#pragma once

#include "tape/nn/layer_core.h"
#include "tape/onnx/import/op.h"

namespace tape::detail::importer {

using ValueId = std::size_t;
inline constexpr ValueId no_value = SIZE_MAX;  // an input or output that is left out

struct Use {
  ValueId value;
  bool is_last_use = false;
};

// `to` may hold the elements of `from`.
struct Flow {
  ValueId from, to;
};

struct Step;
class Run;

// The graph, or one subgraph of a step.
struct Block {
  std::string attribute;  // that holds it
  std::vector<GraphValue> declared_inputs, declared_outputs;
  std::vector<ValueId> inputs;
  std::vector<Step> steps;
  std::vector<Use> outputs;
};

struct Sequence {
  DType dtype;
  Tensors items;
};

// An optional is what it holds, and an empty one has neither of these.
struct Value {
  Tensor tensor{};
  std::shared_ptr<Sequence> sequence{};  // changed in place only by its one holder
};
using Values = std::vector<Value>;

// For the ops of graph_op.h, and for handing on a function's results.
using GraphKernel = std::function<Values(Values& inputs, const Step&, Run&)>;

struct Step {
  std::shared_ptr<const GraphNode> node;
  const OpSpec* spec = nullptr;  // null for a custom op, and for one with a graph_kernel
  OpKind kind = OpKind::conversion;
  Kernel kernel{};
  std::vector<Use> inputs{};
  std::vector<ValueId> outputs{};
  std::optional<std::size_t> generator{};  // among the plan's

  GraphKernel graph_kernel{};
  const char* graph_op = "function";  // what errors and tapes call it
  std::vector<Block> blocks{};
  std::vector<Use> captures{};  // the values from outside that its blocks read
  // All that a graph_kernel does with values: it passes them on, or reads them to decide how.
  std::vector<Flow> flows{};
  std::vector<ValueId> settings{};

  // Stands in for `kernel` when the model is run in a mode.
  std::function<Results(Arguments&, Run&)> modal_kernel{};

  InputRole role(std::size_t input) const { return spec != nullptr ? spec->role(input) : InputRole::data; }
};

// What a variable is to the graph.
struct VariableUse {
  ValueId value;
  std::size_t slot;     // in Source::tensors
  bool steers = false;  // a shape or a branch follows from it, with no help from the inputs' elements
  bool is_likely_constant = false;
};

struct Plan {
  Device device = default_device();
  Block main;
  std::vector<std::string> input_names, output_names;
  Tensors constants;  // for each value; undefined unless it is known at load
  LayerContents contents;
  std::vector<VariableUse> variables;  // for each of contents.variables
  std::int64_t max_loop_iterations = 0;
  bool means_its_batches = false;  // as in ModelFile
  Source source;
};

// The one way into the public classes.
struct Loader {
  static tape::onnx::Node node(std::shared_ptr<const GraphNode> node) {
    return tape::onnx::Node(std::move(node));
  }
  static tape::onnx::Model model(const std::shared_ptr<const Plan>& plan) { return tape::onnx::Model(plan); }
  static const Plan& plan(const tape::onnx::Model& model) { return *model.plan_; }
};

// Each step before those of its blocks.
template <class AnyBlock, class Visit>
void for_each_step(AnyBlock& block, const Visit& visit) {
  for (auto& step : block.steps) {
    visit(step);
    for (auto& inner : step.blocks) for_each_step(inner, visit);
  }
}

Plan make_plan(ModelFile file, const tape::onnx::LoadOptions& options);

}  // namespace tape::detail::importer
