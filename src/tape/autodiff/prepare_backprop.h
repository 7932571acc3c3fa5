// PrepareBackprop: the first stage of a backward pass.
#pragma once

#include "tape/autodiff/op_tape.h"

namespace tape::detail {

using Slots = SmallVector<Slot*, 8>;

// The ops to differentiate. The marks and gradients in the slots belong to it, and go when it does.
struct BackpropPlan : Pinned {
  BackpropPlan() = default;
  ~BackpropPlan() { clear(); }
  void clear() noexcept;

  SmallVector<Entry*, 16> entries;  // oldest first
  Slots reached;
};

// Marks each slot that the targets depend on as `reached`, and those of them that also depend on a source as
// `wanted`. Null sources are skipped. The cost is that of the stretch of the tape that the targets reach.
void prepare_backprop(const Slots& targets, const Slots& sources, BackpropPlan& plan);

}  // namespace tape::detail
