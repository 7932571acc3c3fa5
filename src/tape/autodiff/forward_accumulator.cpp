#include "tape/api/forward_accumulator.h"

#include "ops/support.h"
#include "tape/autodiff/backward_sweep.h"
#include "tape/autodiff/forward_rules.h"
#include "tape/autodiff/tensor_tape.h"
#include "tape/dispatch/interceptor.h"
#include "tape/dispatch/tracing.h"

namespace tape {
namespace detail {

// What is behind a ForwardAccumulator. Its entries are only slots, each with its tensor's tangent, and go
// when their tensors do.
class TangentPropagator final : public Observer {
 public:
  TangentPropagator() : Observer(true) {}

  void watch(const Source& primal, const Tensor& tangent) {
    require_own_thread();
    require_inside_trace(*this);
    require_watchable(primal);
    require_derivative_of(primal, tangent, "tangent");
    if (tensors_.find(primal) != nullptr) fail("this {} has a tangent already", describe(primal));
    tensors_.watch(primal).derivative = tangent;
  }

  Tensor tangent_of(const Source& result, Unconnected unconnected) {
    require_own_thread();
    require_inside_trace(*this);
    const Slot* slot = tensors_.find(result);
    if (slot == nullptr && unconnected == Unconnected::none) return {};
    if (slot == nullptr && unconnected == Unconnected::error) {
      fail<GradientError>(
          "this {} has no recorded path from a watched primal. If that is expected, pass Unconnected::zero "
          "or Unconnected::none",
          describe(result));
    }
    const Aside aside(*this);
    return slot != nullptr && slot->derivative.defined() ? identity(slot->derivative)
                                                         : filled(spec_of(result), 0);
  }

  Record* begin_op(const OpCall& call) override {
    collect_remote_releases();
    const auto is_known = [&](const View* input) { return tracks(static_cast<const TensorImpl&>(*input)); };
    if (!call.differentiable() || std::ranges::none_of(call.inputs.views(), is_known)) return nullptr;
    try {
      secure_inputs(call);
      return &slots_.append_slots(call.outputs, call.small_key);
    } catch (...) {
      cancel_op();
      throw;
    }
  }

  void finish_op(OpRef op, Record* record, std::span<const Tensor> outputs) override {
    const Finishing finishing(*this, static_cast<Entry&>(*record).outputs());
    if (std::ranges::none_of(input_slots_, [](const Slot& slot) { return slot.wanted; })) return;
    for (std::size_t i = 0; i < outputs.size(); ++i) finishing.outputs[i].value = outputs[i];
    const CallSite site = this_thread.call != nullptr ? *this_thread.call : CallSite{op.type->name, {}};
    const RuleScope scope(&site);
    const Aside aside(*this);
    Interceptor* const current = this_thread.interceptor;
    const ScopedValue interceptor(this_thread.interceptor,
                                  current != nullptr ? current->for_rules_of(birth()) : nullptr);
    push_forward(op, {inputs_.begin(), inputs_.end()}, finishing.outputs);
  }

  void cancel_op() noexcept override {
    inputs_.clear();
    input_slots_.clear();
    input_specs_.clear();
  }

  Record* variable_read(const Variable& variable) override {
    Slot* slot = tensors_.find(variable);
    return slot != nullptr ? &producer_of(*slot) : nullptr;
  }
  bool tracks(const TensorImpl& tensor) const override { return tensors_.find(tensor) != nullptr; }

 private:
  // Pauses this accumulator and the later ones, for which the op has no tangent yet.
  class Aside : Pinned {
   public:
    explicit Aside(const Observer& self) : first_(self.birth()), last_(newest_birth()) {
      each(&Observer::pause);
    }
    ~Aside() { each(&Observer::resume); }

   private:
    void each(void (Tracker::*action)()) const {
      for_each_observer([&](Observer& observer) {
        if (observer.runs_ops() && observer.birth() >= first_ && observer.birth() <= last_)
          (observer.*action)();
      });
    }
    std::uint64_t first_, last_;
  };

  // Lets go of the op's values once its rule has run.
  struct Finishing : Pinned {
    Finishing(TangentPropagator& of, std::span<Slot> slots) : owner(of), outputs(slots) {}
    ~Finishing() {
      for (Slot& output : outputs) output.value = Tensor();
      owner.cancel_op();
    }
    TangentPropagator& owner;
    std::span<Slot> outputs;
  };

  // A linear op's rule needs no float value. Its input may be reused if the tangent can be as well, because
  // the rule then has no large allocation to fail on after the input is gone.
  void secure_inputs(const OpCall& call) {
    input_specs_.reserve(call.inputs.size());
    input_slots_.reserve(call.inputs.size());
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      const Slot* known = tensors_.find(call.inputs[i]);
      input_specs_.push_back({call.inputs[i]});
      input_slots_.push_back(Slot(input_specs_.back()));
      Slot& slot = input_slots_.back();
      slot.wanted = known != nullptr && known->derivative.defined();
      const bool spared = call.op.type->rule_class == RuleClass::linear && slot.wanted &&
                          impl_of(known->derivative).owns_buffer();
      if (slot.wanted) slot.derivative = known->derivative;
      inputs_.push_back({&slot, spared ? Tensor() : call.inputs.tensor(i)});
    }
  }

  void discard(Record* record) noexcept override { slots_.erase(static_cast<Entry&>(*record)); }
  void discard_all() noexcept override {
    tensors_.clear();
    slots_.clear();
  }

  OpTape slots_;
  TensorTape tensors_{*this, slots_};
  // Of the op in progress.
  SmallVector<KeyedSpec, 3> input_specs_;
  SmallVector<Slot, 3> input_slots_;
  SmallVector<Edge, 3> inputs_;
};

}  // namespace detail

ForwardAccumulator::ForwardAccumulator(const detail::Source& primal, const Tensor& tangent)
    : propagator_(new detail::TangentPropagator) {
  try {
    watch(primal, tangent);
  } catch (...) {
    detail::Tracker::retire(propagator_);
    throw;
  }
}

ForwardAccumulator::~ForwardAccumulator() { detail::Tracker::retire(propagator_); }

void ForwardAccumulator::watch(const detail::Source& primal, const Tensor& tangent) {
  const detail::Call call("ForwardAccumulator");
  propagator_->watch(primal, tangent);
}

Tensor ForwardAccumulator::jvp(const detail::Source& result, Unconnected unconnected) {
  const detail::Call call("jvp");
  return propagator_->tangent_of(result, unconnected);
}

}  // namespace tape
