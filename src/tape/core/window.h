// What the ops that slide a window over NHWC images tell their kernels.
#pragma once

#include <cstdint>

namespace tape::detail {

// Along one image axis, tap t of output i stands at start(i) + t * dilation. Ops have checked that no such
// position overflows.
struct WindowAxis {
  std::int64_t taps = 1, stride = 1, dilation = 1;
  std::int64_t before = 0, after = 0;  // padding

  constexpr std::int64_t start(std::int64_t output) const { return output * stride - before; }
};

struct Window {
  WindowAxis height, width;
};

// A convolution relates an NHWC image, an HWIO filter and an NHWC result. Each can be computed from the other
// two: the result by convolving, and the others as its gradients.
enum class ConvPart : std::uint8_t { image, filter, result };

// The comments give the inputs. A pooling window has no dilation, and always holds a pixel of the image. A
// choice is an int32 that counts, row by row, through those pixels of one window.
enum class PoolOp : std::uint8_t {
  maximum,         // image
  average,         // image
  choose_maximum,  // image; the first of equals, or the first NaN
  pick,            // image, choices
  unpick,          // result, choices; the transpose of pick
  spread           // result; the transpose of average
};

}  // namespace tape::detail
