// A graph of ONNX's ops at one batch size, in plain types. Each node gives one value, of known shape.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tape/api/variable.h"
#include "tape/program/graph.h"

namespace tape::detail::exporter {

inline constexpr std::int64_t written_opset = 20;

using Attribute = std::variant<std::int64_t, float, std::string, Dims, DType>;
using Attributes = std::vector<std::pair<std::string_view, Attribute>>;

// What stands in place of an op's type.
inline constexpr std::string_view input_op = "input";  // with the attribute "index"
inline constexpr std::string_view variable_op = "variable";
inline constexpr std::string_view constant_op = "Constant";
inline constexpr std::string_view refusal_op = "refusal";  // an error, unless nothing needs its value

struct OnnxNode {
  std::string_view op;
  std::vector<NodeId> inputs{};  // no_node leaves one out
  DType dtype = DType::float32;
  Shape shape{};
  Attributes attributes{};
  int output = 0;  // which of the op's outputs it gives
  bool is_pointwise = false;
  Tensor value{};  // of a constant, and of an op on constants if the trace computed it
  std::optional<Variable> variable{};
  Site site{};

  template <class T>
  const T& attribute(std::string_view name) const {
    return std::get<T>(std::ranges::find(attributes, name, &Attributes::value_type::first)->second);
  }
};

struct OnnxGraph {
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }

  std::deque<OnnxNode> nodes;
  std::vector<NodeId> outputs;
  Site site{};  // that new nodes get
};

// Keeps the nodes that the outputs need, each after its inputs, in an order that only the edges decide.
void prune(OnnxGraph& graph);

// For a pruned graph, which it leaves so. `replacement` sees each node once its inputs have been replaced,
// and gives the node that takes its place, which may be itself or a new one.
void rewrite(OnnxGraph& graph, const std::function<NodeId(NodeId)>& replacement);

// Whether the two do the same to their inputs, apart from extents and the elements of constants.
bool is_same_op(const OnnxNode& a, const OnnxNode& b);

// The tensor's first element if all have its bits, and else nothing.
Tensor uniform_element(const Tensor& x);
// Equal for equal bits in row-major order.
std::string elements_key(const Tensor& x);
// Equal for nodes that give the same value, if `inputs` are numbers that are equal for such nodes.
std::string node_key(const OnnxNode& node, std::span<const NodeId> inputs);

}  // namespace tape::detail::exporter
