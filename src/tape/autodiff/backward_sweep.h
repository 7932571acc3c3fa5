// The last stage of a backward pass: the backward functions, in reverse order of recording.
#pragma once

#include "tape/autodiff/prepare_backprop.h"

namespace tape::detail {

// Leaves each source's gradient in its slot. With `release`, each op's saved values go as soon as it is done.
void backward_sweep(const BackpropPlan& plan, bool release);

// Puts errors, and the ops that a rule runs, down to the forward op.
class RuleScope : Pinned {
 public:
  explicit RuleScope(const CallSite* site) : call_(this_thread.call, site) {}

 private:
  ScopedValue<const CallSite*> call_;
  ScopedValue<bool> in_rule_{this_thread.in_rule, true};
};

}  // namespace tape::detail
