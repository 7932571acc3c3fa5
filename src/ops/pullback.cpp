// A 16-bit slot sums in float32 from its second term on, and is rounded once, when it is taken. Rules
// that only move a gradient pass it on unrounded, so a loop of scatters widens it once and not at every step.
#include "ops/pullback.h"

#include "ops/indexing.h"
#include "ops/slice.h"

namespace tape::detail {
namespace {

[[gnu::noinline]] void add_widened(Tensor& total, const Tensor& gradient) {
  total = add_terms(is_half(total.dtype()) ? widened(total) : std::move(total), widened(gradient));
}

void add_to_total(Slot& slot, Tensor&& gradient) {
  Tensor& total = slot.derivative;
  if (!total.defined()) {
    total = std::move(gradient);
  } else if (is_half(slot.spec.dtype)) {
    add_widened(total, gradient);
  } else {
    total = add_terms(std::move(total), std::move(gradient));
  }
}

[[gnu::noinline]] void narrow_total(Slot& slot) {
  slot.derivative = narrowed(slot.derivative, slot.spec.dtype);
}

}  // namespace

void accumulate(Slot& slot, Tensor gradient) {
  const TensorSpec& given = spec_of(gradient);
  if (given != slot.spec && given != slot.spec.with(compute_dtype(slot.spec.dtype))) {
    fail<GradientError>("the rule gave {} {} on {} for an input that is {} {} on {}", given.dtype,
                        given.shape, given.device, slot.spec.dtype, slot.spec.shape, slot.spec.device);
  }
  add_to_total(slot, std::move(gradient));
}

Tensor take_total(Slot& slot) {
  if (is_half(slot.spec.dtype) && slot.derivative.defined()) narrow_total(slot);
  return slot.is_source ? slot.derivative : std::move(slot.derivative);
}

bool Pullback::starts_finite() const {
  return saved_values_are_finite() &&
         std::ranges::all_of(outputs_, [](const Slot& slot) { return all_finite(slot.derivative); });
}

Tensor Pullback::take_unrounded_gradient() {
  Slot& slot = outputs_[0];
  return slot.is_source ? slot.derivative : std::move(slot.derivative);
}

void Pullback::audit(const Tensor& gradient, std::size_t input) const {
  if (audited_ && !all_finite(narrowed(detached(gradient), input_spec(input).dtype)))
    fail<NumericsError>("finite inputs gave NaN or inf, in a gradient of shape {}", gradient.shape());
}

// In these three the sum is audited too, because finite terms can overflow together.
void Pullback::add(std::size_t input, Tensor gradient) {
  audit(gradient, input);
  Slot& slot = *inputs_[input].slot;
  const bool sum_audited = audited_ && all_finite(slot.derivative);
  accumulate(slot, std::move(gradient));
  if (sum_audited) audit(slot.derivative, input);
}

void Pullback::add_broadcast(std::size_t input, Tensor&& gradient) {
  Slot& slot = *inputs_[input].slot;
  if (!audited_ && slot.matches(impl_of(gradient))) return add_to_total(slot, std::move(gradient));
  add(input, sum_to_shape(std::move(gradient), slot.spec.shape));
}

// The sum that a part is added into.
Tensor& Pullback::partial_sum(std::size_t input, Tensor& part) {
  audit(part, input);
  Slot& slot = *inputs_[input].slot;
  if (!slot.derivative.defined()) slot.derivative = filled(slot.spec.with(compute_dtype(slot.spec.dtype)), 0);
  if (is_half(slot.spec.dtype)) {
    slot.derivative = widened(slot.derivative);
    part = widened(part);
  }
  return slot.derivative;
}

void Pullback::add_at_region(std::size_t input, const Region& region, Tensor gradient) {
  Tensor& total = partial_sum(input, gradient);
  const bool sum_audited = audited_ && all_finite(total);
  total = add_to_region(std::move(total), region, gradient);
  if (sum_audited) audit(total, input);
}

void Pullback::add_at_indices(std::size_t input, Indexing indexing, const Tensor& indices, Tensor gradient) {
  Tensor& total = partial_sum(input, gradient);
  const bool sum_audited = audited_ && all_finite(total);
  total = scatter(Combine::sum, indexing, std::move(total), indices, gradient);
  if (sum_audited) audit(total, input);
}

}  // namespace tape::detail
