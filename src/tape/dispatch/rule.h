// What a derivative rule sees. Rules are written in ops, so enclosing tapes and accumulators record them, and
// every higher order follows.
#pragma once

#include <span>

#include "tape/core/kernel_options.h"
#include "tape/dispatch/inputs.h"

namespace tape::detail {

struct Slice;

// What a tape or an accumulator knows of one tensor.
struct Slot {
  Slot(const TensorSpec& of, Record* record) : spec(of), producer(record) {}

  bool matches(const TensorImpl& tensor) const {
    return (small_key != 0 && small_key == tensor.small_key) || spec == tensor;
  }

  TensorSpec spec;
  std::uint64_t small_key = 0;  // the tensor's, or 0
  Record* producer;
  Tensor derivative;  // the gradient so far, or the tangent; undefined stands for zero
  Tensor value;       // the tensor itself, while its producer's rule may need it
  std::int64_t consumers = 0;
  bool keeps_value = false;
  // Set by prepare_backprop(), for one backward pass.
  bool reached = false, wanted = false, is_source = false;
};

// One input of a recorded op.
struct Edge {
  Slot* slot = nullptr;  // null if the input is not tracked
  Tensor saved;
};

// The values that a rule reads.
struct Saves {
  InputMask inputs = 0;
  bool output = false;
};
inline constexpr Saves saves_inputs{.inputs = every_input};
inline constexpr Saves saves_output{.output = true};
inline constexpr Saves saves_everything{.inputs = every_input, .output = true};
// For a product: each factor is needed for the other's gradient.
constexpr Saves saves_other_factor(InputMask needs) {
  return {(has_input(needs, 0) ? input_bit(1) : 0) | (has_input(needs, 1) ? input_bit(0) : 0)};
}

class SavedValues {
 public:
  SavedValues(std::span<const Edge> inputs, std::span<Slot> outputs) : inputs_(inputs), outputs_(outputs) {}

  std::size_t input_count() const { return inputs_.size(); }
  std::size_t output_count() const { return outputs_.size(); }
  // Whether input i matters to the derivative that is being taken.
  bool needs(std::size_t i) const { return inputs_[i].slot != nullptr && inputs_[i].slot->wanted; }
  // Undefined, unless the op's `saves` asked for it.
  const Tensor& input(std::size_t i) const { return inputs_[i].saved; }
  const Tensor& output(std::size_t i = 0) const { return outputs_[i].value; }
  // Only for an input that is needed.
  const TensorSpec& input_spec(std::size_t i) const { return inputs_[i].slot->spec; }
  const TensorSpec& output_spec(std::size_t i = 0) const { return outputs_[i].spec; }

  // For CheckNumerics.
  bool saved_values_are_finite() const;

 protected:
  std::span<const Edge> inputs_;
  std::span<Slot> outputs_;
};

// A backward rule takes the output's gradient from here, and adds to those of the inputs that it needs().
// The partial additions cost their own size. All are defined in autodiff/gradient_accumulator.cpp.
class Pullback : public SavedValues {
 public:
  Pullback(std::span<const Edge> inputs, std::span<Slot> outputs)
      : SavedValues(inputs, outputs), audited_(this_thread.numerics_checks > 0 && starts_finite()) {}

  // Once for each output. The rule owns the result, so its buffer can be reused.
  Tensor take_gradient(std::size_t output = 0);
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
  void add_at_slice(std::size_t input, const Slice& slice, Tensor gradient);
  void add_at_indices(std::size_t input, Indexing indexing, const Tensor& indices, Tensor gradient);

 private:
  bool starts_finite() const;
  void audit(const Tensor& gradient, std::size_t input) const;
  Tensor& partial_sum(std::size_t input, Tensor& part);

  bool audited_;
};

}  // namespace tape::detail
