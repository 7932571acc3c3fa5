// Recording, and dropping what is no longer needed. The backward pass is in backward_pass.cpp.
#include "tape/autodiff/recorder.h"

#include "tape/core/fail.h"

namespace tape::detail {

// A rule that reads its op's output needs that very tensor, so that other tapes know it. But a handle held
// from the start would keep the op alive for good. So the slot holds it only while a later op consumes it;
// until then, whoever asks for a gradient has it in hand as the target.
Record* Recorder::begin_op(const OpCall& call) {
  collect_remote_releases();
  if (!call.differentiable()) return nullptr;
  const Inputs& in = call.inputs;
  SmallVector<Slot*, 4> slots;
  InputMask needs = 0;
  for (std::size_t i = 0; i < in.size(); ++i) {
    slots.push_back(tensors_.find(in[i]));
    if (slots.back() != nullptr) needs |= input_bit(i);
  }
  if (needs == 0) return nullptr;

  Entry& entry = ops_.append(call.op, in.size(), call.outputs);
  entry.site = this_thread.call != nullptr ? *this_thread.call : CallSite{call.op.type->name, {}};
  const Saves saves = call.op.type->saves(call.op.attributes, needs);
  for (Slot& output : entry.outputs()) output.keeps_value = saves.output;
  for (std::size_t i = 0; i < in.size(); ++i) {
    Edge& edge = entry.inputs()[i];
    if (has_input(saves.inputs, i)) edge.saved = in.tensor(i);
    edge.slot = slots[i];
    if (edge.slot == nullptr) continue;
    ++edge.slot->producer->uses;
    if (edge.slot->consumers++ == 0 && edge.slot->keeps_value) edge.slot->value = in.tensor(i);
  }
  return &entry;
}

void Recorder::discard(Record* record) noexcept {
  auto& entry = static_cast<Entry&>(*record);
  for (const Edge& edge : entry.inputs()) {
    if (edge.slot == nullptr) continue;
    if (--edge.slot->consumers == 0) edge.slot->value = Tensor();
    drop_use(edge.slot->producer);
  }
  ops_.erase(entry);
}

void Recorder::discard_all() noexcept {
  tensors_.clear();
  ops_.clear();
}

Record* Recorder::variable_read(const Variable& variable) {
  if (options_.watch_accessed_variables && variable.trainable() && is_float(variable.dtype()))
    watch(variable);
  const Slot* slot = tensors_.find(variable);
  return slot != nullptr ? slot->producer : nullptr;
}

void Recorder::watch(const Source& source) {
  if (tensors_.find(source) != nullptr) return;
  variables_.reserve(variables_.size() + 1);
  tensors_.watch(source);
  if (source.variable && !used_up_) variables_.push_back(*source.variable);
}

void Recorder::stop() {
  if (!std::exchange(stopped_, true)) pause();
}

void Recorder::reset() {
  require_idle();
  forget();
  variables_.clear();
  used_up_ = false;
  if (std::exchange(stopped_, false)) resume();
}

void Recorder::require_idle() const {
  if (in_backward_pass_) fail<GradientError>("a tape cannot be used from inside its own backward pass");
}

}  // namespace tape::detail
