#pragma once

#include "ops/support.h"

namespace tape::detail {

// `count` positions of one axis, from `start` in steps of `step`. All of them are in range.
struct Slice {
  static constexpr const char* name = "slice";
  static constexpr RuleClass rule_class = RuleClass::linear;
  int axis;
  std::int64_t start, count, step = 1;
  bool drops_axis = false;

  void attributes(AttributeList& list) const {
    list("axis", axis)("start", start)("count", count)("step", step)("drops_axis", drops_axis);
  }
  Cut as_cut() const { return {axis, start, count, step, drops_axis}; }
  Structure structure() const { return {.kind = OpKind::slice, .cuts = {as_cut()}}; }
  // Python's `start:stop:step` on an axis of that extent.
  static Slice between(int axis, std::int64_t extent, std::int64_t start, std::int64_t stop,
                       std::int64_t step);
  // One position, which counts from the end if it is negative, without its axis.
  static Slice at(int axis, const Shape& shape, std::int64_t index);
  View of(const View& x) const;
  Slice of_each_example() const { return {axis + 1, start, count, step, drops_axis}; }

  TensorSpec infer(Inputs in) const;
  std::optional<View> view(const TensorImpl& x, const TensorSpec& out) const;
  void compute(Backend& backend, Inputs in, const View& out) const { backend.copy(of(in[0]), out); }
  Tensor batch(Batch& x) const;
  void transpose(Pullback& pull) const;
};

// Slices of several axes at once, so that neither pass touches more than what they share.
struct Region {
  static constexpr const char* name = "region";
  static constexpr RuleClass rule_class = RuleClass::linear;
  SmallVector<Slice, 2> slices;  // the last axis first, so that dropping one renumbers none

  void attributes(AttributeList& list) const {
    for (const Slice& slice : slices) slice.attributes(list);
  }
  Structure structure() const;
  View of(const View& x) const;
  Shape shape_in(const Shape& whole) const;
  Region of_each_example() const;

  TensorSpec infer(Inputs in) const { return in[0].with(shape_in(in[0].shape)); }
  std::optional<View> view(const TensorImpl& x, const TensorSpec& out) const;
  void compute(Backend& backend, Inputs in, const View& out) const { backend.copy(of(in[0]), out); }
  Tensor batch(Batch& x) const;
  void transpose(Pullback& pull) const { pull.add_at_region(0, *this, pull.take_unrounded_gradient()); }
};

// `base` with `part` added to, or put in, a region. If base can be reused, they cost only the size of the
// part.
Tensor add_to_region(Operand base, const Region& region, const Tensor& part);
Tensor set_region(Operand base, const Region& region, const Tensor& part);

}  // namespace tape::detail
