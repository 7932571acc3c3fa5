// Random window geometries, worked out afresh, for the tests of convolution and pooling.
#pragma once

#include <algorithm>
#include <cstdint>

#include "support/checks.h"

namespace tape::testing {

inline std::int64_t draw_between(Rng& rng, std::int64_t low, std::int64_t high) {
  return rng.integers({}, low, high + 1).item<std::int64_t>();
}

struct SlidingAxis {
  std::int64_t taps, stride, dilation, image, result, before;

  static SlidingAxis random(Rng& rng, Padding padding, std::int64_t most_dilation) {
    SlidingAxis axis{
        draw_between(rng, 1, 4), draw_between(rng, 1, 3), draw_between(rng, 1, most_dilation), 0, 0, 0};
    const std::int64_t span = (axis.taps - 1) * axis.dilation + 1;
    const bool padded = padding == Padding::same;
    axis.image = (padded ? 1 : span) + draw_between(rng, 0, 8);
    axis.result = (axis.image - (padded ? 1 : span)) / axis.stride + 1;
    axis.before = std::max<std::int64_t>((axis.result - 1) * axis.stride + span - axis.image, 0) / 2;
    return axis;
  }
};

// Calls body(result pixel, image pixel, tap), as flat positions, for every tap that is not in the padding.
template <class Body>
void for_each_tap(std::int64_t batch, const SlidingAxis& down, const SlidingAxis& across, Body body) {
  for (std::int64_t pixel = 0; pixel < batch * down.result * across.result; ++pixel) {
    const std::int64_t line = pixel / across.result;
    for (std::int64_t tap = 0; tap < down.taps * across.taps; ++tap) {
      const std::int64_t y =
          line % down.result * down.stride - down.before + tap / across.taps * down.dilation;
      const std::int64_t x =
          pixel % across.result * across.stride - across.before + tap % across.taps * across.dilation;
      if (y >= 0 && y < down.image && x >= 0 && x < across.image)
        body(pixel, (line / down.result * down.image + y) * across.image + x, tap);
    }
  }
}

// Small whole numbers, whose sums are exact in any order. They are a slice of a wider tensor, so strided.
inline Tensor whole_numbers(Rng& rng, const Shape& shape, DType dtype) {
  const Tensor wider = rng.integers({shape[0], shape[1], shape[2], shape[3] + 1}, -3, 4);
  return slice(cast(wider, dtype), 3, 1, shape[3] + 1);
}

}  // namespace tape::testing
