#include "tape/compile/node_maker.h"

#include <bit>

#include "kernels/common/element_ops.h"

namespace tape::detail {

std::uint32_t NodeMaker::operation(const char* name, const Structure& structure) {
  std::vector<std::int64_t> key;
  const auto note = [&](auto... more) { (key.push_back(static_cast<std::int64_t>(more)), ...); };
  note(structure.kind, structure.element, structure.reduction, structure.combine, structure.axis);
  for (int axis = 0; structure.kind == OpKind::reduce && axis < static_cast<int>(max_rank); ++axis)
    note(structure.axes.contains(axis));
  for (const std::int64_t dim : structure.dims) note(dim);
  for (const Cut& cut : structure.cuts) note(cut.axis, cut.start, cut.count, cut.step, cut.drops_axis);
  const auto [known, is_new] = operations_.try_emplace(std::move(key));
  if (is_new) known->second = flow_.add_operation(name, structure);
  return known->second;
}

NodeId NodeMaker::add(const char* name, const Structure& structure, const TensorSpec& spec,
                      std::span<const NodeId> from) {
  return flow_.add_op(operation(name, structure), spec, like_, from);
}

NodeId NodeMaker::permuted(NodeId x, const Dims& order) {
  if (std::ranges::is_sorted(order)) return x;
  return add("transpose", {.kind = OpKind::permute, .dims = order}, flow_.spec(x).permuted(order), {&x, 1});
}

NodeId NodeMaker::reshaped(NodeId x, const Shape& shape) {
  return flow_.spec(x).shape == shape ? x
                                      : add("reshape", {OpKind::reshape}, flow_.spec(x).with(shape), {&x, 1});
}

NodeId NodeMaker::permuted_at_rank(NodeId x, const Dims& order) {
  const View& spec = flow_.spec(x);
  return permuted(reshaped(x, joined(Dims(order.size() - spec.shape.size(), 1), dims_of(spec.shape))), order);
}

NodeId NodeMaker::padded(NodeId x, const Dims& before, const Shape& shape, NodeId fill) {
  if (flow_.spec(x).shape == shape) return x;
  return add("pad", {.kind = OpKind::pad, .dims = before}, flow_.spec(x).with(shape), std::array{x, fill});
}

NodeId NodeMaker::window(NodeId x, const Dims& start, const Shape& shape) {
  Structure structure{OpKind::slice};
  for (int axis = 0; axis < rank_of(shape); ++axis) {
    if (shape[axis] != flow_.spec(x).shape[axis]) structure.cuts.push_back({axis, start[axis], shape[axis]});
  }
  return structure.cuts.empty() ? x : add("slice", structure, flow_.spec(x).with(shape), {&x, 1});
}

NodeId NodeMaker::concatenated(std::span<const NodeId> pieces, int axis) {
  std::int64_t extent = 0;
  for (const NodeId piece : pieces) extent += flow_.spec(piece).shape[axis];
  const View& spec = flow_.spec(pieces[0]);
  return add("concat", {.kind = OpKind::join, .axis = axis}, spec.with(with_extent(spec.shape, axis, extent)),
             pieces);
}

NodeId NodeMaker::dense_copy(NodeId x) { return add("copy", {OpKind::convert}, flow_.spec(x), {&x, 1}); }

NodeId NodeMaker::map(ElementOp op, std::initializer_list<NodeId> inputs) {
  TensorSpec spec = flow_.spec(*std::rbegin(inputs));
  for (const NodeId input : inputs) spec.shape = broadcast_shapes(spec.shape, flow_.spec(input).shape);
  if (is_comparison(op)) spec.dtype = DType::boolean;
  return add(traits_of(op).name, {.kind = OpKind::map, .element = op}, spec, {inputs.begin(), inputs.size()});
}

NodeId NodeMaker::reduced(Reduction reduction, NodeId x, int axis) {
  Structure structure{.kind = OpKind::reduce, .reduction = reduction};
  structure.axes.insert(axis);
  const View& spec = flow_.spec(x);
  return add(reduction == Reduction::sum ? "sum" : "max", structure,
             spec.with(with_extent(spec.shape, axis, 1)), {&x, 1});
}

NodeId NodeMaker::number(double value, DType dtype) {
  const auto [known, is_new] = numbers_.try_emplace({std::bit_cast<std::int64_t>(value), dtype});
  if (!is_new) return known->second;
  const Tensor constant = allocate({{}, dtype});
  if (dtype == DType::float32) {
    *impl_of(constant).as<float>() = static_cast<float>(value);
  } else {
    *impl_of(constant).as<double>() = value;
  }
  return known->second = flow_.add_constant(constant);
}

void NodeMaker::become(NodeId id, NodeId added) { flow_.nodes[id] = flow_.nodes[added]; }

}  // namespace tape::detail
