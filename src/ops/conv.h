#pragma once

#include "ops/support.h"

namespace tape::detail {

// conv2d with a result of the compute dtype. A 16-bit filter is not widened whole.
Tensor wide_conv2d(const Tensor& image, const Tensor& filter, const ConvOptions& options);

}  // namespace tape::detail
