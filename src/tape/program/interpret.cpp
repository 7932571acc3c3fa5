#include "tape/program/interpret.h"

#include <optional>
#include <unordered_set>

#include "tape/api/gradient_tape.h"
#include "tape/api/trace_error.h"
#include "tape/core/fail.h"
#include "tape/dispatch/apply.h"
#include "tape/dispatch/state.h"

namespace tape::detail {

// The function of a recompute, made from a segment's nodes.
struct Interpreter::Recomputed {
  std::shared_ptr<const Program> program;
  Program::Segment segment;
  std::vector<NodeId> imports, exports;

  Tensors operator()(const Tensors& inputs) const {
    Interpreter inner(program, {});
    inner.first_ = inner.next_ = segment.first;
    inner.next_segment_ = program->segments.size();
    for (std::size_t i = 0; i < imports.size(); ++i) inner.imported_[imports[i]] = inputs[i];
    inner.run_to(segment.last, [&](NodeId id) { return std::ranges::binary_search(exports, id); });
    Tensors outputs;
    for (const NodeId id : exports) outputs.push_back(inner.value(id));
    return outputs;
  }
};

Interpreter::Interpreter(std::shared_ptr<const Program> program, std::span<const Tensor> arguments,
                         bool uses_local_cells)
    : program_(std::move(program)),
      arguments_(arguments.data(), arguments.data() + arguments.size()),
      uses_local_cells_(uses_local_cells) {}

void Interpreter::run_to(NodeId last, const std::function<bool(NodeId)>& needed_later) {
  const Program& program = *program_;
  values_.resize(last - first_);
  uses_.resize(last - first_);
  for (NodeId id = next_; id < last; ++id) {
    for (const NodeId input : program.inputs(id)) {
      if (input >= first_) ++uses_[input - first_];
    }
  }
  while (next_ < last) {
    if (next_segment_ < program.segments.size() && program.segments[next_segment_].first <= next_) {
      const Program::Segment& segment = program.segments[next_segment_++];
      if (segment.is_first_run && segment.first == next_ && segment.last <= last)
        run_segment(segment, needed_later);
    } else {
      run_node(next_, needed_later);
      ++next_;
    }
  }
}

void Interpreter::adopt_call(const Tensors& outputs) {
  values_.emplace_back();
  values_.insert(values_.end(), outputs.begin(), outputs.end());
  next_ = static_cast<NodeId>(values_.size());
}

TensorList Interpreter::finish() {
  const std::unordered_set<NodeId> wanted(program_->results.begin(), program_->results.end());
  run_to(program_->size(), [&](NodeId id) { return wanted.contains(id); });
  TensorList results;
  for (const NodeId id : program_->results) {
    // The function makes its constants anew on each call, so a tape must be able to tell them apart.
    const bool is_own_constant =
        id != no_node && program_->nodes[id].role == Role::constant && !program_->nodes[id].live;
    results.push_back(id == no_node ? Tensor() : is_own_constant ? detached(value(id)) : value(id));
  }
  return results;
}

bool Interpreter::is_private(NodeId id) const {
  return !uses_local_cells_ && program_->states[program_->nodes[id].index].local;
}

// Later calls keep a local generator to themselves, so a recompute around this one must not count it.
Interceptor* Interpreter::chain_for(NodeId id) const {
  const Program::State& state = program_->states[program_->nodes[id].index];
  return state.local && Access::cell(state.variable).kind == StateKind::generator ? nullptr
                                                                                  : this_thread.interceptor;
}

void Interpreter::run_node(NodeId id, const std::function<bool(NodeId)>& needed_later) {
  const Program& program = *program_;
  const Node& node = program.nodes[id];
  const SiteScope blamed(program.site(id));
  std::optional<NoRecording> unrecorded;
  if (!node.recorded) unrecorded.emplace();
  const auto is_spent = [&](NodeId input) {
    return input >= first_ && uses_[input - first_] == 0 && !needed_later(input);
  };
  for (const NodeId input : program.inputs(id)) {
    if (input >= first_) --uses_[input - first_];
  }

  switch (node.role) {
    case Role::argument: value(id) = arguments_[node.index]; break;
    case Role::constant:
      value(id) = imported_.contains(id) ? imported_.at(id) : program.constants[node.index];
      break;
    case Role::read:
    case Role::peek:
      value(id) = is_private(id) ? detached(locals_.at(node.index))
                                 : read_through(chain_for(id), program.states[node.index].variable,
                                                node.role == Role::read ? Reading::use : Reading::snapshot);
      break;
    case Role::write: {
      Tensor stored = stored_form(value(program.input(id, 0)));
      (is_private(id) ? locals_[node.index]
                      : claim_through(chain_for(id), program.states[node.index].variable)) =
          std::move(stored);
      break;
    }
    case Role::op: {
      if (node.expands) break;
      InputList list;
      for (const NodeId input : program.inputs(id))
        list.add(value(input), is_spent(input) ? &value(input) : nullptr);
      run_op(id, list);
      break;
    }
    case Role::call: run_call(id); break;
    case Role::part: break;
  }
  for (const NodeId input : program.inputs(id)) {
    if (is_spent(input)) value(input) = Tensor();
  }
  if (is_spent(id)) value(id) = Tensor();
}

void Interpreter::run_op(NodeId id, const InputList& inputs) {
  TensorList outputs = apply_several(program_->operation(id).op(), inputs.inputs());
  const NodeId first = program_->nodes[id].spec != 0 ? id : id + 1;
  for (std::size_t i = 0; i < outputs.size(); ++i) value(first + i) = std::move(outputs[i]);
}

void Interpreter::run_call(NodeId id) {
  const Program& program = *program_;
  Tensors inputs;
  for (const NodeId input : program.inputs(id)) inputs.push_back(value(input));
  std::vector<const TensorSpec*> traced;
  for (NodeId part = id + 1; part <= id + program.part_count(id); ++part)
    traced.push_back(program.nodes[part].spec != 0 ? &program.spec(part) : nullptr);
  Tensors outputs = call_again(program.functions[program.nodes[id].index], inputs, traced);
  for (std::size_t i = 0; i < outputs.size(); ++i) value(id + 1 + i) = std::move(outputs[i]);
}

// A segment stays a recompute, so that a tape around the program keeps as little as it would have. Its
// constants may be watched, so they go in as inputs.
void Interpreter::run_segment(const Program::Segment& segment,
                              const std::function<bool(NodeId)>& needed_later) {
  const Program& program = *program_;
  const auto keeps_private_state = [&](NodeId id) {
    const Role role = program.nodes[id].role;
    return role >= Role::read && role <= Role::write && program.states[program.nodes[id].index].local;
  };
  for (NodeId id = segment.first; id < segment.last; ++id) {
    if (keeps_private_state(id)) return;
  }
  Recomputed function{program_, segment, {}, {}};
  Tensors inputs;
  std::unordered_set<NodeId> seen;
  for (NodeId id = segment.first; id < segment.last; ++id) {
    for (const NodeId input : program.inputs(id)) {
      --uses_[input];
      if (input >= segment.first || !seen.insert(input).second) continue;
      function.imports.push_back(input);
      inputs.push_back(value(input));
    }
  }
  for (NodeId id = segment.first; id < segment.last; ++id) {
    if (program.nodes[id].role == Role::constant) {
      function.imports.push_back(id);
      inputs.push_back(value(id) = program.constants[program.nodes[id].index]);
    } else if (program.nodes[id].spec != 0 && (uses_[id] > 0 || needed_later(id))) {
      function.exports.push_back(id);
    }
  }
  Tensors outputs = recompute(function, inputs, program.site(segment.first).where);
  for (std::size_t i = 0; i < outputs.size(); ++i) value(function.exports[i]) = std::move(outputs[i]);
  for (const NodeId id : function.imports) {
    if (uses_[id] == 0 && !needed_later(id)) value(id) = Tensor();
  }
  next_ = segment.last;
}

Tensors call_again(const Program::Function& function, const Tensors& inputs,
                   std::span<const TensorSpec* const> traced) {
  const DeviceScope scope(function.device);
  Tensors outputs = function.body(inputs);
  constexpr const char* rule =
      "in a compiled function, its results must follow from the shapes of its inputs";
  if (outputs.size() != traced.size())
    fail<TraceError>("it gave {} results, but {} in the trace; {}", outputs.size(), traced.size(), rule);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) {
      if (traced[i] != nullptr) outputs[i] = constant(0, *traced[i]);
    } else if (traced[i] == nullptr || *traced[i] != spec_of(outputs[i])) {
      fail<TraceError>("result {} is {} {}, which it was not in the trace; {}", i, outputs[i].dtype(),
                       outputs[i].shape(), rule);
    } else if (this_thread.tracer == nullptr && this_thread.mapper == nullptr) {
      require_elements(impl_of(outputs[i]));
    }
  }
  return outputs;
}

}  // namespace tape::detail
