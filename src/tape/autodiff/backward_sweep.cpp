#include "tape/autodiff/backward_sweep.h"
#include "ops/support.h"
#include "tape/autodiff/packed_values.h"
#include "tape/autodiff/partials.h"
#include "tape/autodiff/siblings.h"

namespace tape::detail {
namespace {

bool has_gradient(Entry& entry) {
  for (const Slot& slot : entry.outputs()) {
    if (slot.derivative.defined()) return true;
  }
  return false;
}

// The one place where broadcasting is undone. The last input that needs the gradient may reuse its buffer.
void pull_back_elementwise(Entry& entry, Pullback& pull) {
  const OpRef op = entry.op();
  const bool half = is_half(pull.output_spec().dtype);
  Tensor g = pull.take_gradient();
  std::size_t last = pull.input_count() - 1;
  while (!pull.needs(last)) --last;
  for (std::size_t i = 0; i <= last; ++i) {
    if (!pull.needs(i)) continue;
    // NOLINTNEXTLINE(bugprone-use-after-move): moved only in the last round
    Tensor factor = i == last ? std::move(g) : Tensor(g);
    if (checks_strictly()) refuse_hidden_infinity(op, i, factor, pull);
    // The terms that a 16-bit broadcast sums could vanish or overflow one by one, so they are made in
    // float32.
    Tensor term = half && pull.input_spec(i).shape != pull.output_spec().shape
                      ? wide_times_partial(op, i, std::move(factor), pull)
                      : op.type->times_partial(op.attributes, i, std::move(factor), pull);
    if (term.defined()) pull.add_broadcast(i, std::move(term));
  }
}

[[gnu::always_inline]] inline void pull_back(Entry& entry) {
  Pullback pull(entry.inputs(), entry.outputs());
  if (entry.type->rule_class == RuleClass::elementwise) return pull_back_elementwise(entry, pull);
  entry.type->vjp(entry.attributes(), pull);
}

[[gnu::noinline]] void pull_back_several(Entry& entry) {
  const AllOutputs all_outputs(entry);
  Pullback pull(entry.inputs(), entry.outputs());
  entry.type->vjp(entry.attributes(), pull);
}

// First an entry is fetched, a few steps later the tensors that it saved, and then their first elements.
[[gnu::always_inline]] inline void prefetch_ahead(std::span<Entry* const> ahead) {
  if (ahead.size() <= 8) return;
  prefetch_entry(ahead[8]);
  for (const Edge& edge : ahead[5]->inputs()) {
    if (edge.saved.defined()) prefetch(Access::impl(edge.saved), 0, sizeof(TensorImpl));
  }
  for (const Edge& edge : ahead[2]->inputs()) {
    if (!edge.saved.defined()) continue;
    __builtin_prefetch(Access::impl(edge.saved)->storage);
    __builtin_prefetch(Access::impl(edge.saved)->data);
  }
}

}  // namespace

void backward_sweep(const BackpropPlan& plan, bool release) {
  for (std::span<Entry* const> ahead = plan.entries(); !ahead.empty(); ahead = ahead.subspan(1)) {
    prefetch_ahead(ahead);
    Entry& entry = *ahead.front();
    if (has_gradient(entry)) {
      const CallSite site = entry.site();
      const RuleScope scope(&site);
      if (entry.packed != 0) unpack_values(entry);
      if (entry.output_count > 1) {
        pull_back_several(entry);
      } else {
        pull_back(entry);
      }
    }
    if (release) {
      entry.release_saved();
    } else if (entry.packed != 0) {
      drop_unpacked_values(entry);
    }
  }
}

}  // namespace tape::detail
