#include "tape/program/trace.h"

#include <unordered_set>

#include "tape/api/gradient_tape.h"
#include "tape/api/trace_error.h"
#include "tape/core/fail.h"
#include "tape/dispatch/observer.h"
#include "tape/dispatch/tracing.h"
#include "tape/program/traced_state.h"

namespace tape::detail {
namespace {

// Results of constant ops up to this size are constants themselves, and no node tells where they came from.
constexpr std::int64_t most_plain_elements = 64;

// What users' functions have done to state.
struct StateUse {
  std::unordered_set<std::uint64_t> read;  // by identity
  bool writes = false;
  std::size_t accesses = 0;  // also of state that they made, which a recompute counts too
};

class StateWatch final : public Interceptor {
 public:
  explicit StateWatch(StateUse& use) : use_(use) {}

  Tensor read(const Variable& state, Reading reading) override {
    if (is_outer(state)) use_.read.insert(Access::cell(state).identity);
    return Interceptor::read(state, reading);
  }
  Tensor& claim(const Variable& state) override {
    if (is_outer(state)) use_.writes = true;
    return Interceptor::claim(state);
  }

 private:
  bool is_outer(const Variable& state) {
    ++use_.accesses;
    return Access::cell(state).identity < first_own_;
  }

  StateUse& use_;
  std::uint64_t first_own_ = highest_identity();
};

class ProgramTracer final : public Tracer, OpRunner, Interceptor {
 public:
  ProgramTracer(std::span<const Tensor> arguments, Location where, Purpose purpose,
                const ThreadState& outside)
      : Interceptor(Chain::ends),
        arguments_(arguments),
        where_(where),
        exports_(purpose == Purpose::exporting),
        outside_(outside) {}

  Trace trace(const std::function<TensorList(const TensorList&)>& function) {
    try {
      trace_results(function);
    } catch (...) {
      undo_changes();
      // The error may be the trace's own, so the function has the last word.
      if (!recomputed_call_uses_state_) throw;
      return {trace_.program, {}, false, true};
    }
    undo_changes();
    trace_.makes_state = state_.finish();
    const auto is_shared = [&](const Program::State& state) {
      return state.written && use_by_functions_.read.contains(Access::cell(state.variable).identity);
    };
    program_.functions_share_state =
        use_by_functions_.writes || std::ranges::any_of(program_.states, is_shared);
    if (recomputed_call_uses_state_ && program_.functions_share_state) trace_.needs_function = true;
    return std::move(trace_);
  }

 private:
  void trace_results(const std::function<TensorList(const TensorList&)>& function) {
    TensorList placeholders;
    for (std::uint32_t i = 0; i < arguments_.size(); ++i) {
      const bool given = arguments_[i].defined();
      placeholders.push_back(
          given ? values_.placeholder(nodes_.add_value(Role::argument, i, spec_of(arguments_[i])))
                : Tensor());
    }
    const UserCode user_code;
    for (const Tensor& result : function(placeholders))
      program_.results.push_back(result.defined() ? values_.folded_node_of(impl_of(result)) : no_node);
  }

  void note_change(std::function<void()> undo, std::function<void()> redo) override {
    undoings_.push_back(std::move(undo));
    program_.changes.push_back(std::move(redo));
  }

  void undo_changes() {
    const ScopedValue<Tracer*> untraced(this_thread.tracer, nullptr);
    for (; !undoings_.empty(); undoings_.pop_back()) undoings_.back()();
  }

  TensorList run(OpRef op, const Inputs& inputs, std::span<const TensorSpec> outputs) override {
    const auto is_traced = [](const View* x) { return x->traced; };
    const bool live =
        std::ranges::any_of(inputs.views(), is_traced) ||
        (op.type->structure != nullptr && op.type->structure(op.attributes).kind == OpKind::effect);
    if (!live) return run_on_constants(op, inputs, outputs);
    SmallVector<NodeId, 8> from;
    for (std::size_t i = 0; i < inputs.size(); ++i) from.push_back(values_.folded_node_of(inputs[i]));
    const NodeId expansion = op.type->compute == nullptr && op.type->structure == nullptr
                                 ? expand(op, inputs, outputs[0])
                                 : no_node;
    const NodeId first = nodes_.add_op(op, span_of(from), outputs);
    if (expansion != no_node) program_.expansions[first] = expansion;
    TensorList results;
    for (std::size_t i = 0; i < outputs.size(); ++i) results.push_back(values_.placeholder(first + i));
    return results;
  }

  // A composite op has a rule of its own, which a tape needs. The passes can do more with the ops that it
  // runs.
  NodeId expand(OpRef op, const Inputs& inputs, const TensorSpec& output) {
    const ScopedValue expanding(nodes_.expanding, true);
    return values_.node_of(impl_of(op.type->run(op.attributes, {inputs.views(), nullptr}, output)));
  }

  TensorList run_on_constants(OpRef op, const Inputs& inputs, std::span<const TensorSpec> outputs) {
    bool plain = !exports_;
    for (std::size_t i = 0; i < inputs.size(); ++i) plain = plain && values_.is_plain(inputs[i]);
    for (const TensorSpec& spec : outputs) plain = plain && element_count(spec.shape) <= most_plain_elements;
    SmallVector<NodeId, 8> from;
    for (std::size_t i = 0; i < inputs.size() && !plain; ++i) from.push_back(values_.node_of(inputs[i]));
    TensorList results;
    {
      const ScopedValue<OpRunner*> direct(this_thread.runner, nullptr);
      results = run_kernel(op, inputs, outputs);
    }
    if (plain) return results;
    const NodeId id = program_.size();
    const NodeId first = nodes_.add_op(op, span_of(from), outputs);
    program_.nodes[id].live = false;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      values_.name_real(results[i], first + i);
      if (exports_) program_.folded[first + i] = detached(results[i]);
    }
    return results;
  }

  Tensor read(const Variable& variable, Reading reading) override { return state_.read(variable, reading); }
  Tensor& claim(const Variable& variable) override { return state_.claim(variable); }
  void note_new_state(const Variable& variable) override { state_.note_new(variable); }
  Tensor hide(const Tensor& x) override { return values_.hide(x); }

  void read_on_host(const Tensor& tensor) override {
    if (!impl_of(tensor).traced) return;
    const NodeId id = values_.node_of_placeholder(impl_of(tensor));
    const Role role = program_.nodes[id].role;
    const Site& site = program_.site(id);
    const std::string value = role == Role::argument ? "an argument"
                              : role <= Role::peek || site.op == nullptr
                                  ? "state"
                                  : fmt::format("the result of {}", site.op);
    const Location at = site.where.file != nullptr ? site.where : where_;
    if (exports_) {
      fail<TraceError>(
          "the function reads {} on the host (near {}:{}), which a file cannot do. Choose with where(), or "
          "return the tensor",
          value, at.file != nullptr ? at.file : "", at.line);
    }
    fail<TraceError>(
        "a compiled function reads {} on the host (near {}:{}), but that changes from call to call. "
        "Choose with where(), return the tensor and read it outside, or read it in a custom_op",
        value, at.file != nullptr ? at.file : "", at.line);
  }

  std::uint64_t newest_outer_birth() const override { return newest_outside(); }
  bool exports() const override { return exports_; }
  void note_numerics_check() override { trace_.needs_function = true; }

  void note_setting(const void* setting, std::weak_ptr<const void> owner,
                    std::function<bool()> unchanged) override {
    // The address of a setting that has died may be given to another.
    const auto [known, is_new] = settings_.try_emplace(setting, program_.settings.size());
    if (is_new) {
      program_.settings.push_back({setting, std::move(owner), std::move(unchanged)});
    } else if (program_.settings[known->second].owner.expired()) {
      program_.settings[known->second] = {setting, std::move(owner), std::move(unchanged)};
    }
  }

  void begin_run(Run run) override {
    if (run_depth_++ > 0) return;
    state_.forget();
    program_.segments.push_back({program_.size(), no_node, run == Run::first});
  }

  void end_run() override {
    if (--run_depth_ > 0) return;
    state_.forget();
    program_.segments.back().last = program_.size();
    if (program_.segments.back().first == program_.size()) program_.segments.pop_back();
  }

  // While one lives, the thread is as the caller of the traced function left it.
  class Outside {
   public:
    explicit Outside(const ProgramTracer& tracer)
        : newest_outer_(tracer.newest_outside()),
          interceptor_(this_thread.interceptor, tracer.outside_.interceptor),
          runner_(this_thread.runner, tracer.outside_.runner),
          tracer_(this_thread.tracer, tracer.outside_.tracer),
          unrecorded_(this_thread.unrecorded, tracer.outside_.unrecorded),
          inner_guards_(unrecorded_before_ - tracer.outside_.unrecorded) {
      swap_listeners(&Tracker::resume, &Tracker::pause);
    }
    ~Outside() { swap_listeners(&Tracker::pause, &Tracker::resume); }

   private:
    void swap_listeners(void (Tracker::*outer)(), void (Tracker::*inner)()) const {
      for_each_observer([&](Observer& observer) {
        for (int i = 0; i < inner_guards_ && observer.birth() <= newest_outer_; ++i) (observer.*outer)();
        if (observer.birth() > newest_outer_ && observer.birth() <= newest_) (observer.*inner)();
      });
    }

    std::uint64_t newest_outer_, newest_ = Tracker::newest_birth();
    int unrecorded_before_ = this_thread.unrecorded;
    ScopedValue<Interceptor*> interceptor_;
    ScopedValue<OpRunner*> runner_;
    ScopedValue<Tracer*> tracer_;
    ScopedValue<int> unrecorded_;
    int inner_guards_;  // NoRecording guards that have paused the outer observers
  };

  Tensors call(const MultiFunction& function, const Tensors& inputs) override {
    if (exports_) fail<TraceError>("a custom_op is C++ code, which a file cannot hold; write it with ops");
    // First, because copying a captured generator adds nodes.
    Program::Function kept{function, default_device()};
    std::vector<NodeId> from;
    for (const Tensor& input : inputs) from.push_back(values_.folded_node_of(impl_of(input)));
    state_.forget();
    const std::size_t accesses = use_by_functions_.accesses;
    const Tensors outputs = call_for_real(kept.body, from, nodes_.is_recorded());
    if (run_depth_ > 0 && use_by_functions_.accesses > accesses) recomputed_call_uses_state_ = true;
    program_.functions.push_back(std::move(kept));
    const NodeId id =
        nodes_.add(Role::call, static_cast<std::uint32_t>(program_.functions.size() - 1), 0, from);
    Tensors results;
    for (std::uint32_t i = 0; i < outputs.size(); ++i) {
      const bool given = outputs[i].defined();
      const NodeId part =
          nodes_.add(Role::part, i, given ? program_.specs.number_of(spec_of(outputs[i])) : 0, {&id, 1});
      results.push_back(given ? values_.placeholder(part) : Tensor());
    }
    trace_.begun->adopt_call(outputs);
    return results;
  }

  Tensors call_for_real(const MultiFunction& function, std::span<const NodeId> from, bool recorded) {
    const Outside outside(*this);
    if (!trace_.begun) trace_.begun.emplace(trace_.program, arguments_, true);
    trace_.begun->run_to(program_.size(), [&](NodeId id) { return values_.is_held(id); });
    Tensors inputs;
    for (const NodeId id : from) inputs.push_back(trace_.begun->value(id));
    std::optional<NoRecording> unrecorded;
    if (!recorded) unrecorded.emplace();
    const StateWatch watch(use_by_functions_);
    Tensors outputs = function(inputs);
    for (const Tensor& output : outputs) {
      if (output.defined()) require_elements(impl_of(output));
    }
    return outputs;
  }

  std::span<const Tensor> arguments_;
  Location where_;
  bool exports_;
  ThreadState outside_;
  std::shared_ptr<Program> owned_ = std::make_shared<Program>();
  Program& program_ = *owned_;
  Trace trace_{owned_, {}};
  TracedValues values_{program_};
  std::unordered_map<const void*, std::size_t> settings_;
  std::vector<std::function<void()>> undoings_;
  StateUse use_by_functions_;
  bool recomputed_call_uses_state_ = false;
  int run_depth_ = 0;
  NoRecording hidden_from_outer_tapes_;
  NodeWriter nodes_{program_};
  TracedState state_{program_, nodes_, values_};
  ScopedValue<OpRunner*> runner_{this_thread.runner, this};
  ScopedValue<Tracer*> tracer_{this_thread.tracer, this};
};

}  // namespace

Trace trace(const std::function<TensorList(const TensorList&)>& function, std::span<const Tensor> arguments,
            Location where, Purpose purpose) {
  const ThreadState outside = this_thread;
  return ProgramTracer(arguments, where, purpose, outside).trace(function);
}

}  // namespace tape::detail
