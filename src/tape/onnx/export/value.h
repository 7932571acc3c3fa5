// Adds nodes to an OnnxGraph by calls that read as tape's own ops.
//
// Note [Same nodes at every size]: graphs from several batch sizes are laid over each other, and may differ
// only in extents and in the elements of constants. So no choice between nodes may rest on two extents being
// equal, and an extent goes into a constant, never into an attribute.
#pragma once

#include "tape/onnx/export/onnx_graph.h"

namespace tape::detail::exporter {

struct Value {
  explicit operator bool() const { return id != no_node; }
  OnnxNode& node() const { return graph->nodes[id]; }
  bool is(std::string_view op) const { return node().op == op; }
  Value input(std::size_t i) const { return {graph, node().inputs[i]}; }
  DType dtype() const { return node().dtype; }
  const Shape& shape() const { return node().shape; }
  int rank() const { return rank_of(shape()); }
  std::int64_t dim(int axis) const { return shape()[axis]; }
  std::int64_t size() const { return element_count(shape()); }
  // If it is a constant with no axes.
  std::optional<double> number() const;

  OnnxGraph* graph = nullptr;
  NodeId id = no_node;
};
using Values = std::vector<Value>;

// A number takes the dtype of the values beside it.
struct ValueOrNumber {
  ValueOrNumber(Value given) : value(given) {}
  template <Arithmetic T>
  ValueOrNumber(T given) : number(given) {}

  Value value{};
  Number number{};
};

Value add_node(OnnxGraph& graph, OnnxNode node);
// The result has the dtype of the first input.
Value node_of(std::string_view op, const Values& inputs, Shape shape, Attributes attributes = {});
// The int64 positions that the op gives as its output `output`.
Value positions_of(std::string_view op, int output, const Values& inputs, Shape shape, Attributes attributes);

Value constant_of(OnnxGraph& graph, Tensor value);
Value integers(OnnxGraph& graph, const Dims& list);
Value filled(OnnxGraph& graph, Number number, DType dtype, const Shape& shape = {});
Value range(OnnxGraph& graph, std::int64_t count, std::int64_t start = 0, std::int64_t step = 1);
// Axis 0 of the input with that index, as a list of one.
Value batch_size_of(OnnxGraph& graph, std::size_t input);

Value pointwise(std::string_view op, std::initializer_list<ValueOrNumber> inputs, Attributes attributes = {});
Value operator+(ValueOrNumber a, ValueOrNumber b);
Value operator-(ValueOrNumber a, ValueOrNumber b);
Value operator*(ValueOrNumber a, ValueOrNumber b);
Value operator/(ValueOrNumber a, ValueOrNumber b);
Value operator<(ValueOrNumber a, ValueOrNumber b);
Value operator<=(ValueOrNumber a, ValueOrNumber b);
Value equal(ValueOrNumber a, ValueOrNumber b);
Value operator-(Value x);
Value logical_not(Value x);
Value operator&(Value a, Value b);
Value operator|(Value a, Value b);
Value maximum(Value a, ValueOrNumber b);
Value minimum(Value a, ValueOrNumber b);
Value where(Value condition, ValueOrNumber a, ValueOrNumber b);
Value abs(Value x);
Value exp(Value x);
Value is_nan(Value x);
// 0 if either is, as in ops/support.h.
Value chain(Value a, Value b);

// ONNX's Cast, which wraps integers.
Value cast(Value x, DType dtype);
// Booleans as int32, for the ops that lack them.
Value numeric(Value x);

Value reshape(Value x, const Shape& shape);
Value expand_dims(Value x, int axis);
Value transpose(Value x, const Dims& order);
// Makes `count` axes that start at `from` start at `to`.
Value move_axes(Value x, int from, int to, int count = 1);
Value broadcast_to(Value x, const Shape& shape);
Value slice(Value x, const Cut& cut);
Value concat(const Values& pieces, int axis);
// With no `fill`, zeros or what the mode gives.
Value pad(Value x, const Dims& before, const Dims& after, Value fill = {}, const char* mode = "constant");
Value gather(Value x, Value indices, int axis);
Value gather_elements(Value x, Value indices, int axis);
Value scatter_elements(Value base, Value indices, Value updates, int axis, const char* reduction);
Value reduce(std::string_view op, Value x, const Dims& axes, bool keep_dims = true);
// Both have at least two axes.
Value matmul(Value a, Value b);

// Between NHWC, which tape's images are, and ONNX's NCHW.
inline Value channels_first(Value x) { return transpose(x, {0, 3, 1, 2}); }
inline Value channels_last(Value x) { return transpose(x, {0, 2, 3, 1}); }

}  // namespace tape::detail::exporter
