#include "tape/program/traced_state.h"

#include "tape/dispatch/observer.h"

namespace tape::detail {

std::uint32_t TracedState::index_of(const Variable& state) {
  const auto [found, is_new] = indices_.try_emplace(Access::cell(state).identity, cells_.size());
  if (is_new) {
    program_.states.push_back({state});
    cells_.emplace_back();
  }
  return found->second;
}

// State that the function has just made from constants can be read, as it can in eager code.
Tensor TracedState::add_read(Role role, std::uint32_t index) {
  const Cell& state = cells_[index];
  const TensorSpec& spec = Access::cell(program_.states[index].variable).spec;
  const NodeId id = nodes_.add_value(role, index, spec);
  if (!program_.states[index].local || state.stale || impl_of(state.claimed).traced)
    return values_.placeholder(id);
  Tensor value = detached(state.claimed);
  values_.name_real(value, id);
  return value;
}

Tensor TracedState::read(const Variable& variable, Reading reading) {
  const std::uint32_t index = index_of(variable);
  flush_write(index);
  if (reading == Reading::snapshot) return add_read(Role::peek, index);
  Tensor& last_read = cells_[index].last_read;
  if (nodes_.is_recorded() && !last_read.defined()) last_read = add_read(Role::read, index);
  Tensor value = values_.hide(nodes_.is_recorded() ? last_read : add_read(Role::read, index));
  if (Access::cell(variable).kind == StateKind::variable) tag_variable_read(variable, value);
  return value;
}

Tensor& TracedState::claim(const Variable& variable) {
  const std::uint32_t index = index_of(variable);
  Cell& state = cells_[index];
  flush_write(index);
  if (state.stored == no_node) claimed_.push_back(index);
  if (state.stored == no_node || state.stale) {
    state.claimed = values_.placeholder(nodes_.add_value(Role::peek, index, Access::cell(variable).spec));
    state.stored = values_.node_of(impl_of(state.claimed));
    state.stale = false;
  }
  return state.claimed;
}

void TracedState::flush_write(std::uint32_t index) {
  Cell& state = cells_[index];
  if (!state.claimed.defined()) return;
  const NodeId now = values_.folded_node_of(impl_of(state.claimed));
  if (std::exchange(state.stored, now) == now) return;
  program_.add({.role = Role::write, .recorded = false, .index = index}, {&now, 1});
  program_.states[index].written = true;
  state.last_read = Tensor();
  state.stale = false;
}

void TracedState::flush_writes() {
  for (const std::uint32_t index : claimed_) flush_write(index);
}

void TracedState::forget() {
  flush_writes();
  for (Cell& state : cells_) {
    state.last_read = Tensor();
    state.stale = true;
  }
}

void TracedState::note_new(const Variable& variable) {
  const std::uint32_t index = index_of(variable);
  program_.states[index].local = true;
  claimed_.push_back(index);
  cells_[index].claimed = read_through(nullptr, variable, Reading::snapshot);
  flush_write(index);
}

bool TracedState::finish() {
  flush_writes();
  bool makes_state = false;
  for (Program::State& state : program_.states) {
    const bool outlives = state.local && Access::shared_cell(state.variable).use_count() > 1;
    if (outlives) state.local = false;
    makes_state = makes_state || outlives;
  }
  return makes_state;
}

}  // namespace tape::detail
