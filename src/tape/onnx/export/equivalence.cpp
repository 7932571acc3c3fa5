#include "tape/onnx/export/equivalence.h"

#include <unordered_map>

#include "tape/core/fail.h"

namespace tape::detail::exporter {
namespace {

// Whether the node's elements are those of its first input, in their order.
bool only_reshapes(const OnnxGraph& graph, const OnnxNode& node) {
  if (node.inputs.empty()) return false;
  const Shape& from = graph.nodes[node.inputs[0]].shape;
  if (element_count(from) != element_count(node.shape)) return false;
  if (node.op != "Transpose") {
    return node.op == "Reshape" || node.op == "Expand" || node.op == "ReduceSum" || node.op == "ReduceMean";
  }
  Dims moved;
  for (const std::int64_t axis : node.attribute<Dims>("perm")) {
    if (from[axis] != 1) moved.push_back(axis);
  }
  return std::ranges::is_sorted(moved);
}

// The axes of a sum, without those that have one element.
std::string summed_axes(const OnnxGraph& graph, const OnnxNode& sum) {
  Dims axes;
  for (const std::int64_t axis : graph.nodes[sum.inputs[1]].value.to_vector<std::int64_t>()) {
    if (graph.nodes[sum.inputs[0]].shape[axis] != 1) axes.push_back(axis);
  }
  return printable(axes);
}

// Gives equal numbers to values that are equal.
class ValueNumbers {
 public:
  std::vector<NodeId> of_outputs(const OnnxGraph& graph) {
    std::vector<NodeId> flat, shaped;  // the first ignore the shape
    for (const OnnxNode& node : graph.nodes) {
      std::vector<NodeId> inputs;
      inputs.reserve(node.inputs.size());
      for (const NodeId input : node.inputs) inputs.push_back(input != no_node ? shaped[input] : no_node);
      if (element_count(node.shape) == 0) {
        flat.push_back(number_of(fmt::format("empty {}", printable(node.dtype))));
      } else if (only_reshapes(graph, node)) {
        flat.push_back(flat[node.inputs[0]]);
      } else if (node.op == "ReduceSum") {
        flat.push_back(number_of(fmt::format("sum of {} over {}", inputs[0], summed_axes(graph, node))));
      } else {
        flat.push_back(number_of(node.op == constant_op ? elements_key(node.value) : node_key(node, inputs)));
      }
      shaped.push_back(number_of(fmt::format("{} as {}", flat.back(), printable(node.shape))));
    }
    std::vector<NodeId> outputs;
    outputs.reserve(graph.outputs.size());
    for (const NodeId output : graph.outputs) outputs.push_back(shaped[output]);
    return outputs;
  }

 private:
  NodeId number_of(std::string key) {
    return numbers_.emplace(std::move(key), numbers_.size()).first->second;
  }

  std::unordered_map<std::string, NodeId> numbers_;
};

}  // namespace

bool give_same_results(const OnnxGraph& a, const OnnxGraph& b) {
  ValueNumbers numbers;
  return numbers.of_outputs(a) == numbers.of_outputs(b);
}

}  // namespace tape::detail::exporter
