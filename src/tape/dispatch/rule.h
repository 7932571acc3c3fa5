// What a derivative rule sees. Rules are written in ops, so enclosing tapes and accumulators record them, and
// every higher order follows.
#pragma once

#include <span>

#include "tape/core/kernel_options.h"
#include "tape/dispatch/call.h"
#include "tape/dispatch/inputs.h"

namespace tape::detail {

class Pullback;  // it sums with ops, so it is in ops/pullback.h

struct KeyedSpec : TensorSpec {
  std::uint64_t small_key = 0;  // that of a tensor with this spec, or 0
};

// What a tape or an accumulator knows of one tensor.
struct Slot {
  explicit Slot(const KeyedSpec& of, std::uint32_t output = 0) : spec(of), position(output) {}

  bool matches(const TensorImpl& tensor) const {
    return (spec.small_key != 0 && spec.small_key == tensor.small_key) || spec == tensor;
  }

  const KeyedSpec& spec;  // shared, because it is twice the size of a slot
  Tensor derivative;      // the gradient so far, or the tangent; undefined stands for zero
  Tensor value;           // the tensor itself, while its producer's rule may need it
  std::uint32_t consumers = 0;
  std::uint32_t position : 28;  // among its op's outputs
  bool keeps_value : 1 = false;
  // Set by prepare_backprop(), for one backward pass.
  bool reached : 1 = false, wanted : 1 = false, is_source : 1 = false;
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
  bool saved_values_are_finite() const {
    return std::ranges::all_of(inputs_, [](const Edge& edge) { return all_finite(edge.saved); }) &&
           std::ranges::all_of(outputs_, [](const Slot& slot) { return all_finite(slot.value); });
  }
  std::span<const Edge> edges() const { return inputs_; }

 protected:
  std::span<const Edge> inputs_;
  std::span<Slot> outputs_;
};

}  // namespace tape::detail
