#pragma once

#include "ops/support.h"

namespace tape::detail {

// A convolution over any count of image axes, with a result of the compute dtype. A 16-bit filter is not
// widened whole.
Tensor wide_convolution(int axes, const Tensor& images, const Tensor& filter, const ConvNdOptions& options);

}  // namespace tape::detail
