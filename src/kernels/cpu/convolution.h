#pragma once

#include "tape/core/view.h"
#include "tape/core/window.h"

namespace tape::detail::cpu {

// The views are dense, not empty, and all float32 or all float64. For oneDNN, the two that are given may be
// bfloat16 beside a wanted one in float32.
struct ConvProblem {
  ConvPart wanted;
  Window window;
  const View& image;
  const View& filter;
  const View& result;

  bool is_bfloat16() const { return is_half(image.dtype) || is_half(filter.dtype); }
  std::int64_t groups() const { return image.shape[3] / filter.shape[2]; }
  std::int64_t pixels() const { return extent_product(result.shape, 0, 3); }
};

// As matrix products with the image's patches (im2col), a bounded block of them at a time.
void convolve_by_patches(const ConvProblem& problem);

}  // namespace tape::detail::cpu
