// Recording, and dropping what is no longer needed. The backward pass is in backward_pass.cpp.
#include "tape/autodiff/recorder.h"

#include "tape/autodiff/packed_values.h"
#include "tape/autodiff/siblings.h"
#include "tape/core/fail.h"
#include "tape/core/thresholds.h"

namespace tape::detail {

// A rule that reads its op's output needs that very tensor, so that other tapes know it. But a handle held
// from the start would keep the op alive for good. So the slot holds it only while a later op consumes it;
// until then, whoever asks for a gradient has it in hand as the target.
[[gnu::always_inline]] inline Record* Recorder::record_op(const OpCall& call, const Inputs& in,
                                                          std::span<const TensorSpec> outputs, Slot** slots) {
  InputMask needs = 0;
  for (std::size_t i = 0; i < in.size(); ++i) {
    slots[i] = tensors_.find(in[i]);
    if (slots[i] != nullptr) needs |= input_bit(i);
  }
  if (needs == 0) return nullptr;

  const Saves saves = call.op.type->saves(call.op.attributes, needs);
  const bool is_long = static_cast<std::int64_t>(ops_.op_count()) >= thresholds.least_packing_ops;
  const Packing packing = is_long ? plan_packing(call, saves, serial()) : Packing();
  Entry& entry = ops_.append(call.op, in.size(), outputs, call.small_key, packing.bytes);
  const CallSite site = this_thread.call != nullptr ? *this_thread.call : CallSite{call.op.type->name, {}};
  entry.called = site.op;
  entry.file = site.where.file;
  entry.line = site.where.line;
  for (Slot& output : entry.outputs().first(outputs.size())) output.keeps_value = saves.output;
  if (packing.mask != 0) pack_inputs(entry, packing, call.inputs);
  const InputMask held = saves.inputs & ~packing.inputs();
  Edge* edges = entry.inputs().data();
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (has_input(held, i)) edges[i].saved = in.tensor(i);
    Slot* slot = edges[i].slot = slots[i];
    if (slot == nullptr) continue;
    Entry& producer = producer_of(*slot);
    ++producer.uses;
    if (slot->consumers++ > 0 || !slot->keeps_value) continue;
    if (producer.packed == 0 || !pack_output(producer, in[i], serial())) slot->value = in.tensor(i);
  }
  return &entry;
}

// Most ops have one output and one or two inputs. With those counts as constants, no loop is left.
template <std::size_t arity>
[[gnu::noinline, gnu::flatten]] Record* Recorder::record_few(const OpCall& call) {
  if (!is_float(call.outputs[0].dtype)) return nullptr;
  std::array<Slot*, arity> slots;
  return record_op(call, call.inputs.first(arity), call.outputs.first(1), slots.data());
}

[[gnu::noinline]] Record* Recorder::record_many(const OpCall& call) {
  if (!call.differentiable()) return nullptr;
  SmallVector<Slot*, 4> slots(call.inputs.size());
  return record_op(call, call.inputs, call.outputs, slots.data());
}

Record* Recorder::begin_op(const OpCall& call) {
  collect_remote_releases();
  if (call.op.type->rule_class == RuleClass::not_differentiable) return nullptr;
  if (call.outputs.size() == 1 && call.inputs.size() == 1) return record_few<1>(call);
  if (call.outputs.size() == 1 && call.inputs.size() == 2) return record_few<2>(call);
  return record_many(call);
}

void Recorder::note_outputs(Record* record, std::span<const Tensor> outputs) {
  keep_twins(static_cast<Entry&>(*record), outputs);
}

void Recorder::discard(Record* record) noexcept {
  auto& entry = static_cast<Entry&>(*record);
  for (const Edge& edge : entry.inputs()) {
    if (edge.slot == nullptr) continue;
    if (--edge.slot->consumers == 0) edge.slot->value = Tensor();
    drop_use(&producer_of(*edge.slot));
  }
  ops_.erase(entry);
}

void Recorder::discard_all() noexcept {
  tensors_.clear();
  ops_.clear();
}

Record* Recorder::variable_read(const Variable& variable) {
  if (Slot* known = tensors_.find(Access::cell(variable))) return &producer_of(*known);
  if (!options_.watch_accessed_variables || !variable.trainable() || !is_float(variable.dtype()))
    return nullptr;
  watch(variable);
  return &producer_of(*tensors_.find(Access::cell(variable)));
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
