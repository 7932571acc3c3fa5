#include "tape/autodiff/siblings.h"

namespace tape::detail {
namespace {

Tensor twin_of(const Tensor& tensor) {
  Tensor twin = alias(impl_of(tensor), impl_of(tensor));
  impl_of(twin).identity = impl_of(tensor).identity;
  return twin;
}

Tensor with_tags_of(const Tensor& sibling, const Tensor& twin, std::uint32_t output) {
  Tensor tagged = twin_of(twin);
  if (!is_float(tagged.dtype())) return tagged;
  for (const Tag& tag : impl_of(sibling).tags) {
    if (Tracker::on_this_thread(tag.serial) == nullptr) continue;
    impl_of(tagged).tags.push_back({tag.serial, tag.record, output});
    ++tag.record->uses;
  }
  return tagged;
}

}  // namespace

void keep_twins(Entry& entry, std::span<const Tensor> outputs) {
  if (!entry.outputs()[0].keeps_value) return;
  for (std::size_t i = 0; i < outputs.size(); ++i) entry.twins()[i] = twin_of(outputs[i]);
}

AllOutputs::AllOutputs(Entry& entry) {
  const std::span<Slot> slots = entry.outputs();
  if (!slots[0].keeps_value) return;
  const auto is_held = [](const Slot& slot) { return slot.value.defined() && is_float(slot.spec.dtype); };
  const Tensor& held = std::ranges::find_if(slots, is_held)->value;
  TensorList values;
  for (std::uint32_t i = 0; i < slots.size(); ++i) {
    if (slots[i].value.defined()) continue;
    values.push_back(with_tags_of(held, entry.twins()[i], i));
    filled_.push_back(&slots[i]);
  }
  for (std::size_t i = 0; i < values.size(); ++i) filled_[i]->value = std::move(values[i]);
}

}  // namespace tape::detail
