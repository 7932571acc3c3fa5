#include "tape/autodiff/prepare_backprop.h"

namespace tape::detail {

void BackpropPlan::clear() noexcept {
  for_each_reached_slot([](Slot& slot) {
    slot.reached = slot.wanted = slot.is_source = false;
    slot.derivative = Tensor();
    if (slot.consumers == 0) slot.value = Tensor();  // a target's, lent by initial_gradients()
  });
  abandon();
}

// An op's inputs are older than the op, so each direction is one pass over the tape, with no queue.
[[gnu::flatten]] void prepare_backprop(const OpTape& ops, const Slots& targets, const Slots& sources,
                                       BackpropPlan& plan) {
  // Growing would leave as much again in the cache, and nothing may throw once a slot is marked.
  plan.reached.reserve(ops.op_count());
  plan.targets = targets;
  std::size_t pending = 0;
  const auto reach = [&](Slot& slot) {
    if (slot.reached) return;
    Entry& producer = producer_of(slot);
    slot.reached = true;
    if (producer.input_count > 0 && !std::exchange(producer.pending, true)) ++pending;
  };

  Entry* entry = nullptr;
  for (Slot* target : targets) {
    reach(*target);
    Entry& producer = producer_of(*target);
    if (producer.pending && (entry == nullptr || producer.sequence() > entry->sequence())) entry = &producer;
  }
  for (; entry != nullptr && pending > 0; entry = entry->older) {
    prefetch_entry(entry, -prefetch_distance);
    if (!std::exchange(entry->pending, false)) continue;
    --pending;
    plan.reached.push_back(entry);
    for (const Edge& edge : entry->inputs()) {
      if (edge.slot != nullptr) reach(*edge.slot);
    }
  }

  for (Slot* source : sources) {
    if (source != nullptr && source->reached) source->wanted = source->is_source = true;
  }
  plan.unwanted = plan.reached.size();
  for (std::size_t i = plan.reached.size(); i-- > 0;) {
    Entry& op = *plan.reached[i];
    prefetch_entry(&op, prefetch_distance);
    bool wanted = false;
    for (const Edge& edge : op.inputs()) wanted = wanted || (edge.slot != nullptr && edge.slot->wanted);
    if (!wanted) continue;
    std::swap(plan.reached[i], plan.reached[--plan.unwanted]);
    for (Slot& output : op.outputs()) output.wanted = output.reached;
  }
}

}  // namespace tape::detail
