#pragma once

#include "ops/support.h"

namespace tape::detail {

// layer_norm of float32 or float64, with no scale or offset.
Tensor normalized_rows(const Tensor& x, double epsilon);

}  // namespace tape::detail
