#include "ops/support.h"
#include "tape/api/gradient_tape.h"
#include "tape/autodiff/variable_cell.h"
#include "tape/dispatch/interceptor.h"
#include "tape/dispatch/observer.h"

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
template <class Change>
void write(const Variable& variable, const Call& call, Change change) {
  const NoRecording unrecorded;
  Tensor& value = Access::cell(variable).value;
  if (write_allowed(this_thread.interceptor, variable)) {
    value = call.result(change(std::move(value)));
  } else {
    change(value);
  }
}

}  // namespace

Tensor cell_value(const Tensor& value) {
  const TensorImpl& impl = impl_of(value);
  const bool whole = impl.dense && impl.storage->writable && impl.bytes() == impl.storage->bytes;
  return whole ? detached(value) : copy_of(impl, impl.dtype);
}

Tensor read_through(StateInterceptor* interceptor, const Variable& variable) {
  if (interceptor != nullptr) return interceptor->read(variable);
  Tensor read = detached(Access::cell(variable).value);
  tag_variable_read(variable, read);
  return read;
}

}  // namespace detail

Variable::Variable(Tensor initial_value, VariableOptions options)
    : cell_(std::make_shared<detail::VariableCell>()) {
  const detail::Call call("Variable");
  cell_->value = detail::cell_value(initial_value);
  cell_->spec = detail::spec_of(initial_value);
  cell_->name = std::move(options.name);
  cell_->trainable = options.trainable;
}

Tensor Variable::value() const { return detail::read_through(detail::this_thread.interceptor, *this); }
const Shape& Variable::shape() const { return cell_->spec.shape; }
DType Variable::dtype() const { return cell_->spec.dtype; }
Device Variable::device() const { return cell_->spec.device; }
const std::string& Variable::name() const { return cell_->name; }
bool Variable::trainable() const { return cell_->trainable && cell_->frozen_layers == 0; }
void Variable::set_trainable(bool trainable) { cell_->trainable = trainable; }

void Variable::assign(Operand value) {
  const detail::Call call("assign", value);
  const Tensor checked = detail::checked_value(cell_->spec, value);
  if (detail::write_allowed(detail::this_thread.interceptor, *this))
    cell_->value = detail::cell_value(checked);
}

void Variable::assign_add(Operand delta) {
  const detail::Call call("assign_add", delta, Operand(cell_->value));
  detail::write(*this, call,
                [&](Operand old) { return std::move(old) + detail::checked_delta(cell_->spec, delta); });
}

void Variable::assign_sub(Operand delta) {
  const detail::Call call("assign_sub", delta, Operand(cell_->value));
  detail::write(*this, call,
                [&](Operand old) { return std::move(old) - detail::checked_delta(cell_->spec, delta); });
}

void Variable::scatter_add(Operand rows, Operand updates) {
  const detail::Call call("scatter_add", rows, updates, Operand(cell_->value));
  detail::write(*this, call, [&](Operand old) { return tape::scatter_add(std::move(old), rows, updates); });
}

void Variable::scatter_update(Operand rows, Operand updates) {
  const detail::Call call("scatter_update", rows, updates, Operand(cell_->value));
  detail::write(*this, call,
                [&](Operand old) { return tape::scatter_update(std::move(old), rows, updates); });
}

}  // namespace tape
