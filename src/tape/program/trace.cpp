#include "tape/program/trace.h"

#include <deque>
#include <unordered_set>

#include "tape/api/gradient_tape.h"
#include "tape/api/trace_error.h"
#include "tape/core/fail.h"
#include "tape/dispatch/observer.h"
#include "tape/dispatch/tracing.h"
#include "tape/program/traced_values.h"

namespace tape::detail {
namespace {

// Results of constant ops up to this size are constants themselves, and no node tells where they came from.
constexpr std::int64_t most_plain_elements = 64;

// What users' functions have done to state.
struct StateUse {
  std::unordered_set<std::uint64_t> read;  // by identity
  bool writes = false;
  std::size_t accesses = 0;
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
    const bool outer = Access::cell(state).identity < first_own_;
    use_.accesses += outer ? 1 : 0;
    return outer;
  }

  StateUse& use_;
  std::uint64_t first_own_ = highest_identity();
};

class ProgramTracer final : public Tracer, OpRunner, Interceptor {
 public:
  ProgramTracer(std::span<const Tensor> arguments, Location where, const ThreadState& outside)
      : Interceptor(Chain::ends), arguments_(arguments), where_(where), outside_(outside) {
    program_.sites.emplace_back();
  }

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
    flush_writes();
    for (Program::State& state : program_.states) {
      const bool is_new = std::exchange(state.local, false);
      state.local = is_new && Access::shared_cell(state.variable).use_count() == 1;
      trace_.makes_state = trace_.makes_state || (is_new && !state.local);
      if (state.written && use_by_functions_.read.contains(Access::cell(state.variable).identity))
        program_.functions_share_state = true;
    }
    program_.functions_share_state = program_.functions_share_state || use_by_functions_.writes;
    if (recomputed_call_uses_state_ && program_.functions_share_state) trace_.needs_function = true;
    return std::move(trace_);
  }

 private:
  // A writer replaces the handle that it has claimed, and tells nobody. So a write becomes a node only when
  // something could see it.
  struct TracedState {
    Tensor claimed;
    NodeId stored = no_node;  // what `claimed` stood for when the program last knew it
    Tensor last_read;
    bool stale = false;  // `claimed` must be read again
  };

  void trace_results(const std::function<TensorList(const TensorList&)>& function) {
    TensorList placeholders;
    for (std::uint32_t i = 0; i < arguments_.size(); ++i) {
      const bool given = arguments_[i].defined();
      placeholders.push_back(given ? add_value(Role::argument, i, spec_of(arguments_[i])) : Tensor());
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
    const NodeId first = add_op(op, span_of(from), outputs);
    if (expansion != no_node) program_.expansions[first] = expansion;
    TensorList results;
    for (std::size_t i = 0; i < outputs.size(); ++i) results.push_back(values_.placeholder(first + i));
    return results;
  }

  // A composite op has a rule of its own, which a tape needs. The passes can do more with the ops that it
  // runs.
  NodeId expand(OpRef op, const Inputs& inputs, const TensorSpec& output) {
    const ScopedValue expanding(expanding_, true);
    return values_.node_of(impl_of(op.type->run(op.attributes, {inputs.views(), nullptr}, output)));
  }

  TensorList run_on_constants(OpRef op, const Inputs& inputs, std::span<const TensorSpec> outputs) {
    bool plain = true;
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
    const NodeId first = add_op(op, span_of(from), outputs);
    program_.nodes[id].live = false;
    for (std::size_t i = 0; i < outputs.size(); ++i) values_.name_real(results[i], first + i);
    return results;
  }

  // Gives the first output.
  NodeId add_op(OpRef op, std::span<const NodeId> from, std::span<const TensorSpec> outputs) {
    if (!expanding_ && ++program_.op_count > most_traced_ops) {
      fail<TraceError>(
          "the trace has passed the limit of {} ops. A loop is unrolled, so compile its body and call that "
          "in "
          "the loop",
          most_traced_ops);
    }
    const bool several = op.type->run == nullptr;
    const NodeId id = add(Role::op, operation_of(op), several ? 0 : spec_number(outputs[0], from), from);
    for (std::uint32_t i = 0; several && i < outputs.size(); ++i)
      add(Role::part, i, program_.specs.number_of(outputs[i]), {&id, 1});
    return several ? id + 1 : id;
  }

  std::uint32_t spec_number(const TensorSpec& spec, std::span<const NodeId> from) {
    return !from.empty() && spec == program_.spec(from[0]) ? program_.nodes[from[0]].spec
                                                           : program_.specs.number_of(spec);
  }

  std::uint32_t operation_of(OpRef op) {
    const std::uint64_t type_hash = mix_hash(0, reinterpret_cast<std::uintptr_t>(op.type));
    if (op.type->list_attributes == nullptr) {
      const auto has_type = [&](std::uint32_t i) { return program_.operations[i].type == op.type; };
      if (const std::uint32_t known = operations_.find(type_hash, has_type); known != IdTable::absent)
        return known;
    }
    return operation_with_attributes(op, type_hash);
  }

  [[gnu::noinline]] std::uint32_t operation_with_attributes(OpRef op, std::uint64_t type_hash) {
    std::optional<AttributeList> attributes;
    if (op.type->list_attributes != nullptr) attributes = op.listed_attributes(false);
    const auto matches = [&](std::uint32_t i) {
      return program_.operations[i].type == op.type && (!attributes || *attributes == *attribute_lists_[i]);
    };
    const std::uint64_t hash = attributes ? mix_hash(type_hash, attributes->hash()) : type_hash;
    return operations_.find_or_add(hash, matches, [&] {
      program_.operations.emplace_back(op);
      attribute_lists_.push_back(std::move(attributes));
      return program_.operations.size() - 1;
    });
  }

  std::uint32_t site_number() {
    if (this_thread.call == nullptr) return 0;
    const Site site{*this_thread.call, this_thread.in_rule};
    const auto matches = [&](std::uint32_t i) { return program_.sites[i].is(site); };
    return sites_.find_or_add(mix_hash(reinterpret_cast<std::uintptr_t>(site.op), site.where.line), matches,
                              [&] {
                                program_.sites.push_back(site);
                                return program_.sites.size() - 1;
                              });
  }

  NodeId add(Role role, std::uint32_t index, std::uint32_t spec, std::span<const NodeId> from = {}) {
    return program_.add({role, is_recorded(), true, expanding_, index, spec, site_number()}, from);
  }
  Tensor add_value(Role role, std::uint32_t index, const TensorSpec& spec) {
    return values_.placeholder(add(role, index, program_.specs.number_of(spec)));
  }
  bool is_recorded() const { return this_thread.unrecorded == own_unrecorded_; }

  std::uint32_t index_of(const Variable& state) {
    const auto [found, is_new] = state_indices_.try_emplace(Access::cell(state).identity, states_.size());
    if (is_new) {
      program_.states.push_back({state});
      states_.emplace_back();
    }
    return found->second;
  }

  // State that the function has just made from constants can be read, as it can in eager code.
  Tensor add_read(Role role, std::uint32_t index) {
    const TracedState& state = states_[index];
    const TensorSpec& spec = Access::cell(program_.states[index].variable).spec;
    const NodeId id = add(role, index, program_.specs.number_of(spec));
    if (!program_.states[index].local || state.stale || impl_of(state.claimed).traced)
      return values_.placeholder(id);
    Tensor value = detached(state.claimed);
    values_.name_real(value, id);
    return value;
  }

  Tensor read(const Variable& variable, Reading reading) override {
    const std::uint32_t index = index_of(variable);
    flush_write(index);
    if (reading == Reading::snapshot) return add_read(Role::peek, index);
    Tensor& last_read = states_[index].last_read;
    if (is_recorded() && !last_read.defined()) last_read = add_read(Role::read, index);
    Tensor value = hide(is_recorded() ? last_read : add_read(Role::read, index));
    if (Access::cell(variable).kind == StateKind::variable) tag_variable_read(variable, value);
    return value;
  }

  Tensor& claim(const Variable& variable) override {
    const std::uint32_t index = index_of(variable);
    TracedState& state = states_[index];
    flush_write(index);
    if (state.stored == no_node) claimed_.push_back(index);
    if (state.stored == no_node || state.stale) {
      state.claimed = add_value(Role::peek, index, Access::cell(variable).spec);
      state.stored = values_.node_of(impl_of(state.claimed));
      state.stale = false;
    }
    return state.claimed;
  }

  void flush_write(std::uint32_t index) {
    TracedState& state = states_[index];
    if (!state.claimed.defined()) return;
    const NodeId now = values_.folded_node_of(impl_of(state.claimed));
    if (std::exchange(state.stored, now) == now) return;
    program_.add({.role = Role::write, .recorded = false, .index = index}, {&now, 1});
    program_.states[index].written = true;
    state.last_read = Tensor();
    state.stale = false;
  }

  void flush_writes() {
    for (const std::uint32_t index : claimed_) flush_write(index);
  }

  // Before nodes that run apart from the rest, and so must read the state for themselves.
  void forget_state() {
    flush_writes();
    for (TracedState& state : states_) {
      state.last_read = Tensor();
      state.stale = true;
    }
  }

  void note_new_state(const Variable& variable) override {
    const std::uint32_t index = index_of(variable);
    program_.states[index].local = true;
    claimed_.push_back(index);
    states_[index].claimed = read_through(nullptr, variable, Reading::snapshot);
    flush_write(index);
  }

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
    fail<TraceError>(
        "a compiled function reads {} on the host (near {}:{}), but that changes from call to call. Choose "
        "with "
        "where(), return the tensor and read it outside, or read it in a custom_op",
        value, at.file != nullptr ? at.file : "", at.line);
  }

  std::uint64_t newest_outer_birth() const override { return newest_outside(); }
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

  Tensor hide(const Tensor& x) override {
    Tensor hidden = detached(x);
    if (!impl_of(x).traced && !values_.is_plain(impl_of(x)))
      values_.name_real(hidden, values_.node_of(impl_of(x)));
    return hidden;
  }

  void begin_run(Run run) override {
    if (run_depth_++ > 0) return;
    forget_state();
    program_.segments.push_back({program_.size(), no_node, run == Run::first});
  }

  void end_run() override {
    if (--run_depth_ > 0) return;
    forget_state();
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
    // First, because copying a captured generator adds nodes.
    Program::Function kept{function, default_device()};
    std::vector<NodeId> from;
    for (const Tensor& input : inputs) from.push_back(values_.folded_node_of(impl_of(input)));
    forget_state();
    const std::size_t accesses = use_by_functions_.accesses;
    const Tensors outputs = call_for_real(kept.body, from, is_recorded());
    if (run_depth_ > 0 && use_by_functions_.accesses > accesses) recomputed_call_uses_state_ = true;
    program_.functions.push_back(std::move(kept));
    const NodeId id = add(Role::call, static_cast<std::uint32_t>(program_.functions.size() - 1), 0, from);
    Tensors results;
    for (std::uint32_t i = 0; i < outputs.size(); ++i) {
      const bool given = outputs[i].defined();
      const NodeId part =
          add(Role::part, i, given ? program_.specs.number_of(spec_of(outputs[i])) : 0, {&id, 1});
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
  ThreadState outside_;
  std::shared_ptr<Program> owned_ = std::make_shared<Program>();
  Program& program_ = *owned_;
  Trace trace_{owned_, {}};
  TracedValues values_{program_};
  IdTable operations_, sites_;
  std::vector<std::optional<AttributeList>> attribute_lists_;  // of each operation
  std::deque<TracedState> states_;
  std::unordered_map<std::uint64_t, std::uint32_t> state_indices_;  // by identity
  std::vector<std::uint32_t> claimed_;
  std::unordered_map<const void*, std::size_t> settings_;
  std::vector<std::function<void()>> undoings_;
  StateUse use_by_functions_;
  bool recomputed_call_uses_state_ = false;
  int run_depth_ = 0;
  bool expanding_ = false;
  NoRecording hidden_from_outer_tapes_;
  int own_unrecorded_ = this_thread.unrecorded;
  ScopedValue<OpRunner*> runner_{this_thread.runner, this};
  ScopedValue<Tracer*> tracer_{this_thread.tracer, this};
};

}  // namespace

Trace trace(const std::function<TensorList(const TensorList&)>& function, std::span<const Tensor> arguments,
            Location where) {
  const ThreadState outside = this_thread;
  return ProgramTracer(arguments, where, outside).trace(function);
}

}  // namespace tape::detail
