#include "tape/autodiff/dependence.h"

#include <unordered_map>

namespace tape::detail {
namespace {

using Dependences = std::vector<Dependence>;

// As a tensor, so that views can cut and turn them.
View view_of_ranges(Dependences& ranges, const Shape& shape) {
  static_assert(sizeof(Dependence) == sizeof(std::int64_t));
  return {{shape, DType::int64}, ranges.data()};
}

void widen_from_axis(int axis, const View& from, const Dependence* source, const View& to,
                     Dependence* target) {
  const std::int64_t count = axis < to.rank() ? to.shape[axis] : 1;
  const std::int64_t from_step = axis < to.rank() ? from.strides[axis] : 0;
  const std::int64_t to_step = axis < to.rank() ? to.strides[axis] : 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const Dependence* more = source + i * from_step;
    Dependence* range = target + i * to_step;
    if (axis + 1 < to.rank()) {
      widen_from_axis(axis + 1, from, more, to, range);
    } else {
      *range = {std::min(range->first, more->first), std::max(range->last, more->last)};
    }
  }
}

// Makes each range of `to` cover that of `from`. Either may be broadcast.
void widen_ranges(const View& from, const View& to) {
  if (to.size > 0)
    widen_from_axis(0, from.broadcast(to.shape), from.as<Dependence>(), to, to.as<Dependence>());
}

// `joined` is how much of a Concat the inputs before this one fill.
void pass_through(const Structure& op, std::size_t input, const View& from, View to, std::int64_t joined) {
  switch (op.kind) {
    case OpKind::reshape: return widen_ranges({to, from.data}, to);
    case OpKind::permute: return widen_ranges(from.permuted(op.dims), to);
    case OpKind::slice: return widen_ranges(cut_from(from, span_of(op.cuts)), to);
    case OpKind::join: return widen_ranges(from, to.sliced(op.axis, joined, from.shape[op.axis]));
    case OpKind::patch: return widen_ranges(from, input == 0 ? to : cut_from(to, span_of(op.cuts)));
    case OpKind::pad:
      for (int axis = 0; input == 0 && axis < to.rank(); ++axis)
        to = to.sliced(axis, op.dims[axis], from.shape[axis]);
      return widen_ranges(from, to);
    case OpKind::reduce:
      return widen_ranges(
          from, View(to.with(reduced_shape(from.shape, op.axes, true)), to.data).broadcast(from.shape));
    default: return widen_ranges(from, to);
  }
}

bool has_known_pattern(Entry& entry) {
  if (entry.type->structure == nullptr) return false;
  const OpKind kind = entry.type->structure(entry.attributes()).kind;
  return kind >= OpKind::map && kind <= OpKind::reduce;
}

}  // namespace

Dependences dependences(const BackpropPlan& plan, const Slot& target, const Slot& source,
                        std::int64_t mean_width) {
  struct Known {
    Dependences ranges;
    std::int64_t uses_left = 0;
  };
  std::unordered_map<const Slot*, Known> known;
  const std::span<Entry* const> entries = plan.entries();
  if (element_count(source.spec.shape) >= INT32_MAX ||
      !std::ranges::all_of(entries, [](Entry* entry) { return has_known_pattern(*entry); }))
    return {};
  for (Entry* entry : entries) {
    for (const Edge& edge : entry->inputs()) ++known[edge.slot].uses_left;
  }
  Dependences& own = known[&source].ranges;
  own.resize(element_count(source.spec.shape));
  for (std::int32_t i = 0; i < std::ssize(own); ++i) own[i] = {i, i};

  for (std::size_t next = entries.size(); next-- > 0;) {
    Entry& entry = *entries[next];
    const Structure structure = entry.type->structure(entry.attributes());
    const Shape& shape = entry.outputs()[0].spec.shape;
    Dependences ranges(element_count(shape));
    std::int64_t joined = 0;
    for (std::size_t i = 0; i < entry.input_count; ++i) {
      const Slot* slot = entry.inputs()[i].slot;
      Known& input = known[slot];
      if (!input.ranges.empty() && !ranges.empty())
        pass_through(structure, i, view_of_ranges(input.ranges, slot->spec.shape),
                     view_of_ranges(ranges, shape), joined);
      if (--input.uses_left == 0) input.ranges = Dependences();
      if (structure.kind == OpKind::join) joined += structure.dims[i];
    }
    std::int64_t widths = 0;
    for (const Dependence& range : ranges) widths += range.width();
    if (widths > mean_width * std::ssize(ranges)) return {};
    known[entry.outputs().data()].ranges = std::move(ranges);
  }
  return std::move(known[&target].ranges);
}

}  // namespace tape::detail
