// Eager ops that save a pass over memory, for float32 and float64. Each gives the bits of the two plain ops
// that it stands for, and a trace gets those, which `compile` fuses in its own way.
#pragma once

#include "ops/support.h"

namespace tape::detail {

// x * factor + shift, where the last two broadcast to x.
Tensor multiply_add(Tensor x, const Tensor& factor, const Tensor& shift);
// mean(square(x), axes, keep_dims).
Tensor mean_square(Tensor x, const Axes& axes, bool keep_dims);

}  // namespace tape::detail
