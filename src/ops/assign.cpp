// Assigning to a variable.
#include "ops/support.h"
#include "tape/api/gradient_tape.h"
#include "tape/dispatch/state.h"

namespace tape {
namespace detail {
namespace {

Tensor checked_value(const TensorSpec& spec, Operand& x) {
  if (Access::is_number(x)) return constant(Access::number(x), spec);
  const TensorSpec& given = spec_of(tensor_of(x));
  require_same_dtype(spec, given);
  if (given.shape != spec.shape)
    fail("the variable has shape {}, but the value has shape {}", spec.shape, given.shape);
  if (given.device != spec.device)
    fail<DeviceError>("the variable is on {}, but the value is on {}", spec.device, given.device);
  return tensor_of(x);
}

// A number stays one, so that it is not rounded to 16 bits.
Operand checked_delta(const TensorSpec& spec, Operand& x) {
  if (!Access::is_number(x)) checked_value(spec, x);
  return x;
}

// `change` takes the old value as an operand, which it may reuse, and gives the new one.
template <class Change, class... Operands>
void change_in_place(const char* name, const Variable& variable, Change change, const Operands&... operands) {
  Tensor& value = claim_state(variable);
  const Call call(name, operands..., Operand(value));
  const NoRecording unrecorded;
  value = call.result(change(std::move(value)));
}

}  // namespace
}  // namespace detail

void Variable::assign(Operand value) {
  const detail::Call call("assign", value);
  Tensor stored = detail::stored_form(detail::checked_value(cell_->spec, value));
  detail::claim_state(*this) = std::move(stored);
}

void Variable::assign_add(Operand delta) {
  const auto change = [&](Operand old) { return std::move(old) + detail::checked_delta(cell_->spec, delta); };
  detail::change_in_place("assign_add", *this, change, delta);
}

void Variable::assign_sub(Operand delta) {
  const auto change = [&](Operand old) { return std::move(old) - detail::checked_delta(cell_->spec, delta); };
  detail::change_in_place("assign_sub", *this, change, delta);
}

void Variable::scatter_add(Operand rows, Operand updates) {
  const auto change = [&](Operand old) { return tape::scatter_add(std::move(old), rows, updates); };
  detail::change_in_place("scatter_add", *this, change, rows, updates);
}

void Variable::scatter_update(Operand rows, Operand updates) {
  const auto change = [&](Operand old) { return tape::scatter_update(std::move(old), rows, updates); };
  detail::change_in_place("scatter_update", *this, change, rows, updates);
}

}  // namespace tape
