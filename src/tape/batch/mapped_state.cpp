#include "tape/batch/mapped_state.h"

#include "ops/random.h"
#include "tape/api/trace_error.h"
#include "tape/batch/example_loop.h"

namespace tape::detail {
namespace {

Tensor& value_in_cell(const Variable& state) { return claim_through(nullptr, state); }

}  // namespace

// A mapped value stays in the cell, where it is good if the level is entered again, and an error otherwise.
MappedState::~MappedState() {
  for (auto& [identity, kept] : kept_) {
    const bool mapped = kept.value.defined() && is_mapped_by(*batcher_.level(), *Access::impl(kept.value));
    (mapped ? value_in_cell(kept.state) : *kept.outside) = std::move(kept.value);
  }
}

bool MappedState::is_born_mapped(const Variable& state) const { return batcher_.maps(peek_in_cell(state)); }

bool MappedState::is_inner(const Variable& state) const {
  return Access::cell(state).birthplace.is_inside(*batcher_.level());
}

// A loop takes its examples in turn, so they can share the generator itself.
bool MappedState::is_split(const Variable& state) const {
  return Access::cell(state).kind == StateKind::generator && !is_inner(state) && !batcher_.is_at_example() &&
         batcher_.level()->purpose == MapLevel::Purpose::vmap;
}

Tensor MappedState::children_of(const Variable& generator, Reading reading) {
  const Tensor parent = Interceptor::read(generator, reading);
  return mapped_tensor(batcher_.level(), draw_generators(parent, batcher_.level()->size).values);
}

MappedState::Children& MappedState::kept_children(const Variable& generator) {
  const std::uint64_t identity = Access::cell(generator).identity;
  if (!children_.contains(identity))
    children_.emplace(identity, Children{children_of(generator, Reading::use)});
  return children_.at(identity);
}

Tensor& MappedState::claim_children(const Variable& generator) {
  Children& children = kept_children(generator);
  if (!children.parent_moved) {
    Tensor next = draw_generators(Interceptor::read(generator, Reading::use), 0).next_position;
    Interceptor::claim(generator) = std::move(next);
    children.parent_moved = true;
  }
  return children.positions;
}

MappedState::Kept& MappedState::keep(const Variable& state) {
  const std::uint64_t identity = Access::cell(state).identity;
  if (!kept_.contains(identity)) {
    Tensor& outside = is_born_mapped(state) ? value_in_cell(state) : Interceptor::claim(state);
    kept_.emplace(identity, Kept{state, outside, &outside});
  }
  return kept_.at(identity);
}

Tensor MappedState::read(const Variable& state, Reading reading) {
  const VariableCell& cell = Access::cell(state);
  if (kept_.contains(cell.identity) || is_born_mapped(state)) {
    Tensor value = detached(keep(state).value);
    if (reading == Reading::use && cell.kind == StateKind::variable)
      tag_variable_read(state, value, newest_outside());
    return value;
  }
  // A custom op's other function may copy the generator too, and must get the same whether or not it loops.
  if (reading == Reading::snapshot && batcher_.loop() != nullptr && is_split(state)) batcher_.loop()->begin();
  if (!is_split(state)) return Interceptor::read(state, reading);
  if (reading == Reading::snapshot && !children_.contains(cell.identity)) return children_of(state, reading);
  return detached(kept_children(state).positions);
}

Tensor& MappedState::claim(const Variable& state) {
  if (is_split(state)) return claim_children(state);
  ExampleLoop* const loop = batcher_.loop();
  if (is_inner(state)) {
    if (loop != nullptr) loop->note_inner_write(state);
    return keep(state).value;
  }
  if (loop == nullptr) {
    const std::string& name = Access::cell(state).name;
    fail<TraceError>(
        "{} assigns {}, which all the examples share. Return the new values, and assign their sum or mean "
        "outside",
        batcher_.function_text(), name.empty() ? "a variable" : fmt::format("the variable '{}'", name));
  }
  loop->begin();
  Tensor& handle = Interceptor::claim(state);
  loop->note_outer_write(state, handle);
  return handle;
}

}  // namespace tape::detail
