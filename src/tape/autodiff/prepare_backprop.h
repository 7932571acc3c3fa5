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

  // The ops that lie between a source and a target, newest first.
  std::span<Entry* const> entries() const { return {reached.begin() + unwanted, reached.end()}; }
  // A slot comes once for each of its uses.
  template <class Body>
  void for_each_reached_slot(Body body) const {
    for (Slot* target : targets) body(*target);
    for (Entry* op : reached) {
      for (const Edge& edge : op->inputs()) {
        if (edge.slot != nullptr) body(*edge.slot);
      }
    }
  }
  // For a tape whose slots are about to go, marks and all.
  void abandon() noexcept {
    targets.clear();
    reached.clear();
    unwanted = 0;
  }

  Slots targets;
  SmallVector<Entry*, 16> reached;
  std::size_t unwanted = 0;  // how many of those, at the front, depend on no source
};

// Marks each slot that the targets depend on as `reached`, and those of them that also depend on a source as
// `wanted`. Null sources are skipped. The cost is that of the stretch of the tape that the targets reach.
void prepare_backprop(const OpTape& ops, const Slots& targets, const Slots& sources, BackpropPlan& plan);

}  // namespace tape::detail
