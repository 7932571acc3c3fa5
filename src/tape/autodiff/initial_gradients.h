// InitialGradients: the second stage of a backward pass.
#pragma once

#include "tape/api/gradient_tape.h"
#include "tape/autodiff/prepare_backprop.h"

namespace tape::detail {

// Throws InvalidArgument unless there are no seeds, or one for each target that is undefined or matches it.
void check_seeds(std::span<const Source> targets, std::span<const Tensor> seeds);

// Adds each target's seed, or ones, to its slot.
void initial_gradients(std::span<const Source> targets, const Slots& slots, std::span<const Tensor> seeds);

}  // namespace tape::detail
