#include "tape/dispatch/state.h"

#include "tape/core/fail.h"
#include "tape/dispatch/batch.h"
#include "tape/dispatch/interceptor.h"
#include "tape/dispatch/observer.h"
#include "tape/dispatch/tracing.h"

namespace tape {
namespace detail {
namespace {

struct Copy {
  static constexpr const char* name = "copy";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;

  static Structure structure() { return {OpKind::convert}; }
  static TensorSpec infer(Inputs in) { return in[0]; }
  static constexpr auto batch = batch_as_leading_axis;
  static void compute(Backend& backend, Inputs in, const View& out) { backend.copy(in[0], out); }
};

// An optimizer's slots stay broadcast zeros until a step writes them, so frozen variables cost nothing.
Tensor stored_as(StateKind kind, const Tensor& value) {
  return kind == StateKind::optimizer ? detached(value) : stored_form(value);
}

// A vmap keeps mapped state to itself.
void tell_tracer_of(const Variable& state, const Tensor& value) {
  if (this_thread.tracer != nullptr && !impl_of(value).mapped) this_thread.tracer->note_new_state(state);
}

}  // namespace

VariableCell::VariableCell(StateKind of_kind, const Tensor& initial_value, VariableOptions options)
    : kind(of_kind),
      spec(spec_of(initial_value)),
      name(std::move(options.name)),
      is_weight(options.trainable),
      value_(stored_as(kind, initial_value)) {
  small_key = impl_of(value_).small_key;
}

Variable make_state(StateKind kind, const Tensor& initial_value) {
  const Variable state = Access::variable(
      std::make_shared<VariableCell>(kind, initial_value, VariableOptions{.trainable = false}));
  tell_tracer_of(state, initial_value);
  return state;
}

Tensor read_through(Interceptor* first, const Variable& state, Reading reading) {
  if (first != nullptr) return first->read(state, reading);
  const VariableCell& cell = Access::cell(state);
  Tensor read = detached(cell.value_);
  if (reading == Reading::use && cell.kind == StateKind::variable) tag_variable_read(state, read);
  return read;
}

Tensor& claim_through(Interceptor* first, const Variable& state) {
  if (first != nullptr) return first->claim(state);
  VariableCell& cell = Access::cell(state);
  for (const std::weak_ptr<PackedForm>& known : cell.packed_forms) {
    if (const std::shared_ptr<PackedForm> form = known.lock()) {
      form->source = form->packed = Tensor();
      form->just_assigned = true;
    }
  }
  return cell.value_;
}

const Tensor& peek_in_cell(const Variable& state) { return Access::cell(state).value_; }

Tensor& claim_reusable(const Variable& state) {
  Tensor& value = claim_state(state);
  if (!impl_of(value).owns_buffer()) value = fresh_copy_of(value);
  return value;
}

bool is_frozen(const Variable& state) {
  const auto any = [](const std::atomic<int>& layers) { return layers > 0; };
  depend_on(Access::shared_cell(state), Access::cell(state).frozen_layers, any);
  return any(Access::cell(state).frozen_layers);
}

Tensor fresh_copy_of(const Tensor& value) { return apply(Copy{}, value); }

Tensor stored_form(const Tensor& value) {
  const TensorImpl& impl = impl_of(value);
  const bool whole = impl.dense && impl.storage->writable && impl.bytes() == impl.storage->bytes;
  return whole ? detached(value) : fresh_copy_of(value);
}

void StateWrites::add(const Variable& state, const Tensor& value) {
  writes_.push_back({&claim_state(state), stored_as(Access::cell(state).kind, value)});
}

void StateWrites::commit() noexcept {
  for (auto& [claimed, value] : writes_) *claimed = std::move(value);
  writes_.clear();
}

void check_state(const NamedTensors& expected, const NamedTensors& given) {
  std::string problems;
  for (const auto& [name, own] : expected) {
    const auto found = given.find(name);
    if (found == given.end() || !found->second.defined()) {
      problems += fmt::format("\n  '{}' is missing", name);
    } else if (const Tensor& other = found->second;
               other.shape() != own.shape() || other.dtype() != own.dtype()) {
      problems += fmt::format("\n  '{}' is {} {}, not {} {}", name, printable(other.dtype()),
                              printable(other.shape()), printable(own.dtype()), printable(own.shape()));
    }
  }
  for (const auto& entry : given) {
    if (!expected.contains(entry.first)) problems += fmt::format("\n  '{}' is extra", entry.first);
  }
  if (!problems.empty()) fail("the state does not fit:{}", problems);
}

}  // namespace detail

Variable::Variable(Tensor initial_value, VariableOptions options) {
  const detail::Call call("Variable");
  cell_ =
      std::make_shared<detail::VariableCell>(detail::StateKind::variable, initial_value, std::move(options));
  detail::tell_tracer_of(*this, initial_value);
}

Tensor Variable::value() const { return detail::read_state(*this); }
const Shape& Variable::shape() const { return cell_->spec.shape; }
DType Variable::dtype() const { return cell_->spec.dtype; }
Device Variable::device() const { return cell_->spec.device; }
const std::string& Variable::name() const { return cell_->name; }

bool Variable::trainable() const {
  detail::depend_on(cell_, cell_->trainable);
  return cell_->trainable && !detail::is_frozen(*this);
}

void Variable::set_trainable(bool trainable) {
  detail::depend_on(cell_, cell_->trainable);
  detail::note_change(std::weak_ptr(cell_), cell_->trainable, trainable, [](const auto& cell, bool value) {
    detail::Access::variable(cell).set_trainable(value);
  });
  cell_->trainable = trainable;
}

}  // namespace tape
