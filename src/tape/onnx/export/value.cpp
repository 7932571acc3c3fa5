#include "tape/onnx/export/value.h"

#include <numeric>

#include "tape/core/tensor_impl.h"

namespace tape::detail::exporter {
namespace {

Value retyped(Value x, DType dtype) {
  x.node().dtype = dtype;
  return x;
}

Value boolean_pointwise(std::string_view op, std::initializer_list<ValueOrNumber> inputs) {
  return retyped(pointwise(op, inputs), DType::boolean);
}

}  // namespace

std::optional<double> Value::number() const {
  return is(constant_op) && rank() == 0 ? std::optional(node().value.item<double>()) : std::nullopt;
}

Value add_node(OnnxGraph& graph, OnnxNode node) {
  node.site = graph.site;
  graph.nodes.push_back(std::move(node));
  return {&graph, graph.size() - 1};
}

Value node_of(std::string_view op, const Values& inputs, Shape shape, Attributes attributes) {
  OnnxNode node{op, {}, inputs[0].dtype(), std::move(shape), std::move(attributes)};
  for (const Value& input : inputs) node.inputs.push_back(input.id);
  return add_node(*inputs[0].graph, std::move(node));
}

Value positions_of(std::string_view op, int output, const Values& inputs, Shape shape,
                   Attributes attributes) {
  const Value positions = node_of(op, inputs, std::move(shape), std::move(attributes));
  positions.node().output = output;
  return retyped(positions, DType::int64);
}

Value constant_of(OnnxGraph& graph, Tensor value) {
  return add_node(graph, {.op = constant_op, .dtype = value.dtype(), .shape = value.shape(), .value = value});
}

Value integers(OnnxGraph& graph, const Dims& list) {
  return constant_of(graph, upload(list.data(), {{std::ssize(list)}, DType::int64}));
}

Value filled(OnnxGraph& graph, Number number, DType dtype, const Shape& shape) {
  return constant_of(graph, constant(number, {shape, dtype}));
}

Value range(OnnxGraph& graph, std::int64_t count, std::int64_t start, std::int64_t step) {
  const auto bound = [&](std::int64_t number) { return filled(graph, number, DType::int64); };
  return node_of("Range", {bound(start), bound(start + count * step), bound(step)}, {count});
}

Value batch_size_of(OnnxGraph& graph, std::size_t input) {
  const Value x =
      add_node(graph, {.op = input_op, .attributes = {{"index", static_cast<std::int64_t>(input)}}});
  return positions_of("Shape", 0, {x}, {1}, {{"end", 1}});
}

Value pointwise(std::string_view op, std::initializer_list<ValueOrNumber> inputs, Attributes attributes) {
  Value typed;
  for (const ValueOrNumber& input : inputs) typed = input.value ? input.value : typed;
  Values values;
  Shape shape;
  for (const ValueOrNumber& input : inputs) {
    values.push_back(input.value ? input.value : filled(*typed.graph, input.number, typed.dtype()));
    shape = broadcast_shapes(shape, values.back().shape());
  }
  const Value result = node_of(op, values, std::move(shape), std::move(attributes));
  result.node().is_pointwise = true;
  return retyped(result, typed.dtype());
}

Value operator+(ValueOrNumber a, ValueOrNumber b) { return pointwise("Add", {a, b}); }
Value operator-(ValueOrNumber a, ValueOrNumber b) { return pointwise("Sub", {a, b}); }
Value operator*(ValueOrNumber a, ValueOrNumber b) { return pointwise("Mul", {a, b}); }
Value operator/(ValueOrNumber a, ValueOrNumber b) { return pointwise("Div", {a, b}); }
Value operator<(ValueOrNumber a, ValueOrNumber b) { return boolean_pointwise("Less", {a, b}); }
Value operator<=(ValueOrNumber a, ValueOrNumber b) { return boolean_pointwise("LessOrEqual", {a, b}); }
Value equal(ValueOrNumber a, ValueOrNumber b) { return boolean_pointwise("Equal", {a, b}); }
Value operator-(Value x) { return pointwise("Neg", {x}); }
Value logical_not(Value x) { return x.is("Not") ? x.input(0) : boolean_pointwise("Not", {x}); }
Value operator&(Value a, Value b) { return boolean_pointwise("And", {a, b}); }
Value operator|(Value a, Value b) { return boolean_pointwise("Or", {a, b}); }
Value abs(Value x) { return pointwise("Abs", {x}); }
Value exp(Value x) { return pointwise("Exp", {x}); }
Value is_nan(Value x) { return boolean_pointwise("IsNaN", {x}); }

Value maximum(Value a, ValueOrNumber b) {
  return pointwise(a.dtype() == DType::boolean ? "Or" : "Max", {a, b});
}
Value minimum(Value a, ValueOrNumber b) {
  return pointwise(a.dtype() == DType::boolean ? "And" : "Min", {a, b});
}

Value where(Value condition, ValueOrNumber a, ValueOrNumber b) {
  if (a.value && a.value.dtype() == DType::boolean)
    return (condition & a.value) | (logical_not(condition) & b.value);
  return pointwise("Where", {condition, a, b});
}

Value chain(Value a, Value b) {
  if (a.number()) std::swap(a, b);
  if (const std::optional<double> factor = b.number(); factor && *factor != 0 && std::isfinite(*factor))
    return a * b;
  const Value either_is_zero = equal(a, 0) | equal(b, 0);
  return where(either_is_zero, 0, a * b);
}

Value cast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : retyped(pointwise("Cast", {x}, {{"to", dtype}}), dtype);
}

Value numeric(Value x) { return x.dtype() == DType::boolean ? cast(x, DType::int32) : x; }

Value reshape(Value x, const Shape& shape) {
  if (x.is("Reshape")) x = x.input(0);
  return node_of("Reshape", {x, integers(*x.graph, dims_of(shape))}, shape, {{"allowzero", 1}});
}

Value expand_dims(Value x, int axis) {
  Dims extents = dims_of(x.shape());
  extents.insert_at(axis < 0 ? axis + x.rank() + 1 : axis, 1);
  return reshape(x, extents);
}

Value transpose(Value x, const Dims& order) {
  if (x.is("Transpose")) {
    Dims both;
    for (const std::int64_t axis : order) both.push_back(x.node().attribute<Dims>("perm")[axis]);
    return transpose(x.input(0), both);
  }
  if (std::ranges::is_sorted(order)) return x;
  Dims extents;
  for (const std::int64_t axis : order) extents.push_back(x.shape()[axis]);
  return node_of("Transpose", {x}, extents, {{"perm", order}});
}

Value move_axes(Value x, int from, int to, int count) {
  Dims order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + std::min(from, to), order.begin() + (from < to ? from + count : from),
              order.begin() + std::max(from, to) + count);
  return transpose(x, order);
}

Value broadcast_to(Value x, const Shape& shape) {
  // ONNX Runtime cannot expand bfloat16.
  if (x.dtype() == DType::bfloat16)
    return cast(broadcast_to(cast(x, DType::float32), shape), DType::bfloat16);
  return node_of("Expand", {x, integers(*x.graph, dims_of(shape))}, shape);
}

Value slice(Value x, const Cut& cut) {
  OnnxGraph& graph = *x.graph;
  if (cut.drops_axis) return gather(x, filled(graph, cut.start, DType::int64), cut.axis);
  const auto sliced = [&](Value whole, std::int64_t start, std::int64_t end, std::int64_t step,
                          std::int64_t count) {
    return node_of("Slice",
                   {whole, integers(graph, {start}), integers(graph, {end}), integers(graph, {cut.axis}),
                    integers(graph, {step})},
                   with_extent(x.shape(), cut.axis, count));
  };
  if (cut.step == 1) return sliced(x, cut.start, cut.start + cut.count, 1, cut.count);
  // The start and the count follow the batch more simply than the end does. A start of -1 would count from
  // the back.
  const std::int64_t start = std::max<std::int64_t>(cut.start, 0);
  const std::int64_t ahead = cut.step > 0 ? x.dim(cut.axis) - start : std::min(start + 1, x.dim(cut.axis));
  const Value rest =
      sliced(x, start, cut.step > 0 ? INT64_MAX : INT64_MIN, cut.step, divide_up(ahead, std::abs(cut.step)));
  return sliced(rest, 0, cut.count, 1, cut.count);
}

Value concat(const Values& pieces, int axis) {
  if (pieces.size() == 1) return pieces[0];
  std::int64_t total = 0;
  for (const Value& piece : pieces) total += piece.dim(axis);
  return node_of("Concat", pieces, with_extent(pieces[0].shape(), axis, total), {{"axis", axis}});
}

Value pad(Value x, const Dims& before, const Dims& after, Value fill, const char* mode) {
  if (x.rank() == 0) return x;
  Dims extents = dims_of(x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) extents[axis] += before[axis] + after[axis];
  Values inputs = {x, integers(*x.graph, joined(before, after))};
  if (fill) inputs.push_back(fill);
  return node_of("Pad", inputs, extents, {{"mode", mode}});
}

Value gather(Value x, Value indices, int axis) {
  const Dims extents =
      joined(joined(dims_of(x.shape(), 0, axis), dims_of(indices.shape())), dims_from(x.shape(), axis + 1));
  return node_of("Gather", {x, indices}, extents, {{"axis", axis}});
}

Value gather_elements(Value x, Value indices, int axis) {
  return node_of("GatherElements", {x, indices}, indices.shape(), {{"axis", axis}});
}

Value scatter_elements(Value base, Value indices, Value updates, int axis, const char* reduction) {
  return node_of("ScatterElements", {base, indices, updates}, base.shape(),
                 {{"axis", axis}, {"reduction", reduction}});
}

Value reduce(std::string_view op, Value x, const Dims& axes, bool keep_dims) {
  if (axes.empty()) return x;
  // ONNX Runtime ignores a negative axis of an empty tensor.
  return node_of(op, {x, integers(*x.graph, resolve_axes(axes, x.shape()))},
                 reduced_shape(x.shape(), AxisSet(axes, x.shape()), keep_dims),
                 {{"keepdims", keep_dims ? 1 : 0}});
}

Value matmul(Value a, Value b) {
  const Shape batch =
      broadcast_shapes(dims_of(a.shape(), 0, a.rank() - 2), dims_of(b.shape(), 0, b.rank() - 2));
  return node_of("MatMul", {a, b}, joined(dims_of(batch), {a.dim(-2), b.dim(-1)}));
}

}  // namespace tape::detail::exporter
