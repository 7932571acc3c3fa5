// Where a window stands on an image, by TensorFlow's rules.
#pragma once

#include "ops/support.h"

namespace tape::detail {

void require_images(const TensorSpec& nhwc);

// A window and its padding, with the extents on either side of it.
struct Placement {
  Window window;
  std::int64_t image_height, image_width, result_height, result_width;
};

// Both check every size. The first starts from the image's shape, and the second from the result's.
Placement place_on_image(const Shape& nhwc, Size2d taps, const ConvOptions& options);
Placement place_on_result(const Shape& nhwc, Size2d taps, const ConvOptions& options);

}  // namespace tape::detail
