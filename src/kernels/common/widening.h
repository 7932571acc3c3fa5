// Products and convolutions of 16-bit floats, through a backend's float32 kernels. They widen blocks of at
// most `most_elements`, so no float32 copy of a weight is made. Any operand may be float32 already.
#pragma once

#include "tape/core/backend.h"

namespace tape::detail {

void multiply_widened(Backend& backend, std::int64_t most_elements, const View& a, const View& b,
                      const View& out);
// Only the filter is cut into blocks.
void convolve_widened(Backend& backend, std::int64_t most_elements, ConvPart wanted, const Window& window,
                      const View& image, const View& filter, const View& result);

}  // namespace tape::detail
