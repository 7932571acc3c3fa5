#include "tape/compile/windows.h"

namespace tape::detail {

BufferView cut_from(const BufferView& whole, std::span<const Cut> cuts) {
  BufferView part = whole;
  for (const Cut& cut : cuts) {
    if (cut.count > 0 && part.view.size > 0)
      part.offset += cut.start * part.view.strides[cut.axis] * size_of(part.view.dtype);
    part.view = part.view.sliced(cut.axis, 0, cut.count, cut.step);
    if (cut.drops_axis) part.view = part.view.without_axis(cut.axis);
  }
  return part;
}

BufferView broadcast_view(const BufferView& x, const Shape& shape) {
  return x.view.shape == shape ? x : BufferView{x.buffer, x.offset, x.view.broadcast(shape)};
}

std::optional<BufferView> viewed(const BufferView& x, const Structure& structure, const TensorSpec& result) {
  if (structure.kind == OpKind::slice) return cut_from(x, span_of(structure.cuts));
  if (structure.kind == OpKind::broadcast) return broadcast_view(x, result.shape);
  if (structure.kind == OpKind::permute)
    return BufferView{x.buffer, x.offset, x.view.permuted(structure.dims)};
  std::optional<Strides> strides = reshaped_strides(x.view.shape, x.view.strides, result.shape);
  if (!strides) return std::nullopt;
  return BufferView{x.buffer, x.offset, View(result, nullptr, std::move(*strides))};
}

bool shows_the_same(const BufferView& a, const BufferView& b) {
  if (a.buffer != b.buffer || a.offset != b.offset || a.view.with(a.view.shape) != b.view) return false;
  for (int axis = 0; axis < a.view.rank(); ++axis) {
    if (a.view.shape[axis] > 1 && a.view.strides[axis] != b.view.strides[axis]) return false;
  }
  return true;
}

std::vector<Piece> pieces_of(const Dataflow& flow, NodeId id, const BufferView& whole) {
  const Structure& structure = flow.structure(id);
  std::vector<Piece> pieces;
  const auto add = [&](NodeId value, const BufferView& from, const Cut& cut) {
    if (cut.count > 0 && from.view.size > 0) pieces.push_back({value, cut_from(from, {&cut, 1})});
  };
  if (structure.kind == OpKind::join) {
    std::int64_t start = 0;
    for (const NodeId input : flow.inputs(id)) {
      const std::int64_t extent = flow.spec(input).shape[structure.axis];
      add(input, whole, {structure.axis, std::exchange(start, start + extent), extent});
    }
    return pieces;
  }
  BufferView inside = whole;
  for (int axis = 0; axis < whole.view.rank(); ++axis) {
    const Cut kept{axis, structure.dims[axis], flow.spec(flow.input(id, 0)).shape[axis]};
    add(flow.input(id, 1), inside, {axis, 0, kept.start});
    add(flow.input(id, 1), inside,
        {axis, kept.start + kept.count, whole.view.shape[axis] - kept.start - kept.count});
    inside = cut_from(inside, {&kept, 1});
  }
  if (inside.view.size > 0) pieces.push_back({flow.input(id, 0), inside});
  return pieces;
}

}  // namespace tape::detail
