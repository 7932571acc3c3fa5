#include "tape/autodiff/backward_sweep.h"

#include "ops/support.h"

namespace tape::detail {
namespace {

// The one place where broadcasting is undone. The last input that needs the gradient may reuse its buffer.
void pull_back_elementwise(OpRef op, Pullback& pull) {
  Tensor g = pull.take_gradient();
  std::size_t last = pull.input_count() - 1;
  while (!pull.needs(last)) --last;
  for (std::size_t i = 0; i <= last; ++i) {
    if (!pull.needs(i)) continue;
    // NOLINTNEXTLINE(bugprone-use-after-move): moved only in the last round
    Tensor term = op.type->times_partial(op.attributes, i, i == last ? std::move(g) : Tensor(g), pull);
    if (term.defined()) pull.add(i, sum_to_shape(std::move(term), pull.input_spec(i).shape));
  }
}

}  // namespace

void backward_sweep(const BackpropPlan& plan, bool release) {
  for (std::size_t i = plan.entries.size(); i-- > 0;) {
    Entry& entry = *plan.entries[i];
    if (std::ranges::any_of(entry.outputs(), [](const Slot& slot) { return slot.derivative.defined(); })) {
      const RuleScope scope(&entry.site);
      Pullback pull(entry.inputs(), entry.outputs());
      if (entry.type->rule_class == RuleClass::elementwise) {
        pull_back_elementwise(entry.op(), pull);
      } else {
        entry.type->vjp(entry.attributes(), pull);
      }
    }
    if (release) entry.release_saved();
  }
}

}  // namespace tape::detail
