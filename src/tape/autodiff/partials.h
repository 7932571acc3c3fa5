// What both modes do with an elementwise op's `times_partial`, beside calling it.
#pragma once

#include "tape/dispatch/op.h"

namespace tape::detail {

// With the saved 16-bit values, and then the factor, in float32.
Tensor wide_times_partial(OpRef op, std::size_t input, Tensor factor, const SavedValues& saved);

// For strict checks: throws where a factor of 0 meets an infinite partial derivative.
void refuse_hidden_infinity(OpRef op, std::size_t input, const Tensor& factor, const SavedValues& saved);

}  // namespace tape::detail
