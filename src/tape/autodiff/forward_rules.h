// Forward mode, derived from the one rule that each op has.
#pragma once

#include "tape/autodiff/op_tape.h"

namespace tape::detail {

// Sets the `derivative` of each output slot, from those of the input slots that are `wanted`, which it may
// take. All outputs have their values, and so have the inputs, except the floats of a linear op.
void push_forward(OpRef op, std::span<const Edge> inputs, std::span<Slot> outputs);

}  // namespace tape::detail
