// Summing the gradients that reach a slot. The sums are recorded ops like any other, and work in place.
#pragma once

#include "tape/dispatch/rule.h"

namespace tape::detail {

struct Region;

void accumulate(Slot& slot, Tensor gradient);
// The sum so far in the slot's dtype, or undefined. It stays in the slot only if that is a source.
Tensor take_total(Slot& slot);

// A backward rule takes the output's gradient from here, and adds to those of the inputs that it needs().
// The partial additions cost their own size.
class Pullback : public SavedValues {
 public:
  Pullback(std::span<const Edge> inputs, std::span<Slot> outputs)
      : SavedValues(inputs, outputs), audited_(this_thread.numerics_checks > 0 && starts_finite()) {}

  // Once for each output. The rule owns the result, so its buffer can be reused.
  Tensor take_gradient(std::size_t output = 0) {
    Slot& slot = outputs_[output];
    return slot.is_source || is_half(slot.spec.dtype) ? take_total(slot) : std::move(slot.derivative);
  }
  // For a rule that only moves or sums it. A 16-bit output's gradient may then be float32.
  Tensor take_unrounded_gradient();
  // The spec in which to compute an input's term: wider than 16 bits if other terms will join it.
  TensorSpec term_spec(std::size_t input) const {
    const Slot& slot = *inputs_[input].slot;
    return slot.spec.with(slot.consumers > 1 ? compute_dtype(slot.spec.dtype) : slot.spec.dtype);
  }
  // In all of these, a 16-bit input's gradient may be float32.
  void add(std::size_t input, Tensor gradient);
  // For a gradient that still has the shape which the input was broadcast to.
  void add_broadcast(std::size_t input, Tensor&& gradient);
  void add_at_region(std::size_t input, const Region& region, Tensor gradient);
  void add_at_indices(std::size_t input, Indexing indexing, const Tensor& indices, Tensor gradient);

 private:
  bool starts_finite() const;
  void audit(const Tensor& gradient, std::size_t input) const;
  Tensor& partial_sum(std::size_t input, Tensor& part);

  bool audited_;
};

}  // namespace tape::detail
