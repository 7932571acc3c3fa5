#include "tape/autodiff/prepare_backprop.h"

namespace tape::detail {

void BackpropPlan::clear() noexcept {
  for (Slot* slot : reached) {
    slot->reached = slot->wanted = slot->is_source = producer_of(*slot).pending = false;
    slot->derivative = Tensor();
    if (slot->consumers == 0) slot->value = Tensor();  // a target's, lent by initial_gradients()
  }
  reached.clear();
  entries.clear();
}

// An op's inputs are older than the op, so each direction is one pass over the tape, with no queue.
[[gnu::flatten]] void prepare_backprop(const Slots& targets, const Slots& sources, BackpropPlan& plan) {
  std::size_t pending = 0;
  const auto reach = [&](Slot& slot) {
    if (slot.reached) return;
    plan.reached.push_back(&slot);
    slot.reached = true;
    Entry& producer = producer_of(slot);
    if (producer.input_count > 0 && !std::exchange(producer.pending, true)) ++pending;
  };

  Entry* entry = nullptr;
  for (Slot* target : targets) {
    reach(*target);
    Entry& producer = producer_of(*target);
    if (producer.pending && (entry == nullptr || producer.sequence > entry->sequence)) entry = &producer;
  }
  SmallVector<Entry*, 16> newest_first;
  for (; entry != nullptr && pending > 0; entry = entry->older) {
    prefetch_entry(entry, -prefetch_distance);
    if (!std::exchange(entry->pending, false)) continue;
    --pending;
    newest_first.push_back(entry);
    for (const Edge& edge : entry->inputs()) {
      if (edge.slot != nullptr) reach(*edge.slot);
    }
  }

  for (Slot* source : sources) {
    if (source != nullptr && source->reached) source->wanted = source->is_source = true;
  }
  plan.entries.reserve(newest_first.size());
  for (; !newest_first.empty(); newest_first.pop_back()) {
    Entry& op = *newest_first.back();
    prefetch_entry(&op, prefetch_distance);
    bool wanted = false;
    for (const Edge& edge : op.inputs()) wanted = wanted || (edge.slot != nullptr && edge.slot->wanted);
    if (!wanted) continue;
    plan.entries.push_back(&op);
    for (Slot& output : op.outputs()) output.wanted = output.reached;
  }
}

}  // namespace tape::detail
