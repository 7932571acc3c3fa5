#include "tape/autodiff/initial_gradients.h"

#include "ops/pullback.h"
#include "tape/autodiff/tensor_tape.h"
#include "tape/core/fail.h"

namespace tape::detail {

void check_seeds(std::span<const Source> targets, std::span<const Tensor> seeds) {
  if (seeds.empty()) return;
  if (seeds.size() != targets.size())
    fail("there are {} output_gradients for {} targets", seeds.size(), targets.size());
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    if (seeds[i].defined()) require_derivative_of(targets[i], seeds[i], "output gradient");
  }
}

void initial_gradients(std::span<const Source> targets, const Slots& slots, std::span<const Tensor> seeds) {
  for (std::size_t i = 0; i < targets.size(); ++i) {
    Slot& slot = *slots[i];
    // A slot holds its tensor only while a later op consumes it, so a target must lend its own.
    if (slot.keeps_value && !slot.value.defined()) slot.value = targets[i].tensor;
    if (slot.wanted)
      accumulate(slot, !seeds.empty() && seeds[i].defined() ? seeds[i] : constant(1, slot.spec));
  }
}

}  // namespace tape::detail
