// One request for gradients: PrepareBackprop, InitialGradients, then the sweep of backward functions.
#include "ops/pullback.h"
#include "ops/support.h"
#include "tape/autodiff/backward_sweep.h"
#include "tape/autodiff/initial_gradients.h"
#include "tape/autodiff/recorder.h"

namespace tape::detail {

class Recorder::BackwardPass : Pinned {
 public:
  BackwardPass(Recorder& tape, const GradientRequest& request) : tape_(tape), request_(request), hold_(tape) {
    tape.in_backward_pass_ = true;
    tape.pause();
  }
  ~BackwardPass() {
    if (ends_tape_) plan_.abandon();
    plan_.clear();
    if (ends_tape_) {
      tape_.stop();
      tape_.used_up_ = true;
      tape_.forget();
    }
    tape_.resume();
    tape_.in_backward_pass_ = false;
  }

  PassSurvey survey() {
    prepare();
    PassSurvey found;
    plan_.for_each_reached_slot([&](Slot& slot) {
      if (!slot.wanted) return;
      slot.wanted = false;  // so that it counts once
      found.gradient_bytes += element_count(slot.spec.shape) * size_of(slot.spec.dtype);
      found.highest_rank = std::max(found.highest_rank, slot.spec.rank());
    });
    for (Entry* entry : plan_.entries()) {
      const OpType& type = *entry->type;
      found.calls_functions = found.calls_functions || type.batch == nullptr;
      found.has_effects = found.has_effects || (type.compute == nullptr && type.structure != nullptr &&
                                                type.structure(entry->attributes()).kind == OpKind::effect);
    }
    return found;
  }

  std::vector<Dependence> dependences(std::int64_t mean_width) {
    prepare();
    if (!connected(0)) return {};
    return detail::dependences(plan_, *targets_[0], *sources_[0], mean_width);
  }

  TensorList run() {
    prepare();
    std::optional<RowLookups> lookups;
    if (request_.by_rows != nullptr) lookups.emplace(plan_, sources_, span_of(request_.by_rows->row_limits));
    ends_tape_ = !tape_.options_.persistent;
    const bool last = ends_tape_ && !request_.more_follow;
    initial_gradients(request_.targets, targets_, request_.seeds);
    if (last) release_unplanned();
    backward_sweep(plan_, last);
    ends_tape_ = last;

    TensorList gradients;
    for (std::size_t i = 0; i < sources_.size(); ++i)
      gradients.push_back(lookups && lookups->answers(i) ? Tensor() : answer(i));
    if (lookups) request_.by_rows->answers = lookups->gradients();
    return gradients;
  }

 private:
  // A refusal here leaves the tape as it was.
  void prepare() {
    check_seeds(request_.targets, request_.seeds);
    find_slots();
    prepare_backprop(tape_.ops_, targets_, sources_, plan_);
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      if (request_.unconnected == Unconnected::error && !connected(i)) fail_unconnected(i);
    }
  }

  // A target that the tape does not know gets a slot for this pass, because it may be a source too.
  void find_slots() {
    for (const Source& target : request_.targets) {
      Slot* slot = tape_.tensors_.find(target);
      targets_.push_back(slot != nullptr ? slot : &strangers_.watch(target));
    }
    for (const Source& source : request_.sources) {
      Slot* slot = tape_.tensors_.find(source);
      sources_.push_back(slot != nullptr ? slot : strangers_.find(source));
    }
  }

  bool connected(std::size_t source) const {
    return sources_[source] != nullptr && sources_[source]->reached;
  }

  [[noreturn]] void fail_unconnected(std::size_t i) const {
    const Source& source = request_.sources[i];
    const char* reason = "is watched, but has no recorded path to the target";
    if (!is_float(spec_of(source).dtype)) {
      reason = "is not a float, so it cannot be watched";
    } else if (sources_[i] == nullptr && !source.variable) {
      reason = "was never watched: call watch() on it before the ops that use it";
    } else if (sources_[i] == nullptr) {
      reason = source.variable->trainable() && tape_.options_.watch_accessed_variables
                   ? "was never watched, because nothing read it while the tape was recording"
                   : "was never watched: call watch() on it, as this tape does not watch it when it is read";
    }
    fail<GradientError>(
        "source {}, a {}, {}. If that is expected, pass Unconnected::zero or Unconnected::none", i,
        describe(source), reason);
  }

  void release_unplanned() {
    std::span<Entry* const> planned = plan_.entries();
    if (planned.size() == tape_.ops_.op_count()) return;
    for (Entry* entry = tape_.ops_.newest(); entry != nullptr; entry = entry->older) {
      if (!planned.empty() && planned.front() == entry) {
        planned = planned.subspan(1);
      } else {
        entry->release_saved();
      }
    }
  }

  Tensor answer(std::size_t source) {
    if (!connected(source) && request_.unconnected == Unconnected::none) return {};
    const Tensor total = connected(source) ? take_total(*sources_[source]) : Tensor();
    // A rule may pass one tensor to several sources, or hand back the seed. Each answer is a tensor of its
    // own.
    return total.defined() ? identity(total) : filled(spec_of(request_.sources[source]), 0);
  }

  Recorder& tape_;
  const GradientRequest& request_;
  Hold hold_;
  OpTape stranger_slots_;
  TensorTape strangers_{tape_, stranger_slots_};
  Slots targets_, sources_;
  BackpropPlan plan_;
  bool ends_tape_ = false;
};

void Recorder::prepare_to_answer() {
  require_idle();
  if (used_up_) {
    fail<GradientError>(
        "this tape has answered once, and is used up; make it with {{.persistent = true}} to ask again");
  }
  collect_remote_releases();
}

TensorList Recorder::gradients(const GradientRequest& request) {
  prepare_to_answer();
  return BackwardPass(*this, request).run();
}

PassSurvey Recorder::survey(const GradientRequest& request) {
  prepare_to_answer();
  return BackwardPass(*this, request).survey();
}

std::vector<Dependence> Recorder::dependences(const GradientRequest& request, std::int64_t mean_width) {
  prepare_to_answer();
  return BackwardPass(*this, request).dependences(mean_width);
}

}  // namespace tape::detail
