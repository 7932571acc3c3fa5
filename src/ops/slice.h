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

  View of(const View& x) const;

  TensorSpec infer(Inputs in) const;
  std::optional<View> view(const TensorImpl& x, const TensorSpec& out) const;
  void compute(Backend& backend, Inputs in, const View& out) const { backend.copy(of(in[0]), out); }
  void transpose(Pullback& pull) const { pull.add_at_slice(0, *this, pull.take_unrounded_gradient()); }
};

// `base` with `part` added to one slice of it. If base can be reused, it costs only the size of the part.
Tensor add_to_slice(Operand base, const Slice& slice, const Tensor& part);

}  // namespace tape::detail
