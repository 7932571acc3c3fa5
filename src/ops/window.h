// Where a window stands on an image of any count of axes, by TensorFlow's rules or with stated pads.
#pragma once

#include "ops/support.h"

namespace tape::detail {

// Floats of shape [batch, `axes` extents, channels].
void require_images(const TensorSpec& images, int axes);

// "height, width"
const char* image_axis_names(int axes);

// One for each axis.
Dims sizes_for(int axes, const SizeNd& sizes, const char* what);
inline SizeNd both_axes(Size2d size) { return {size.height(), size.width()}; }
inline ConvNdOptions for_any_axes(const ConvOptions& options) {
  return {both_axes(options.strides), options.padding, both_axes(options.dilations), options.pads};
}

// A window along one axis, with the extents on either side of it. `after` is as much as the last window
// reaches.
struct PlacedAxis : WindowAxis {
  std::int64_t image = 1, result = 1;

  std::int64_t span() const { return checked_add(checked_multiply(taps - 1, dilation), 1); }
  // From the start of the first window to the end of the last.
  std::int64_t reach() const {
    return result == 0 ? 0 : checked_add(checked_multiply(result - 1, stride), span());
  }
};
using Placement = SmallVector<PlacedAxis, 3>;

// The checks that need no image.
Placement unplaced_window(const Dims& taps, const ConvNdOptions& options);
void require_outward_pads(const WindowAxis& axis);
// Both check every size. The first starts from the image's shape, and the second from the result's.
Placement place_on_image(const Shape& images, const Dims& taps, const ConvNdOptions& options);
Placement place_on_result(const Shape& results, const Dims& taps, const ConvNdOptions& options);

// The kernels take two axes. One is an image of one row, and of three the first joins the batch.
Tensor join_batch(const Tensor& x);
Tensor split_batch(const Tensor& x, std::int64_t batch, std::int64_t planes);

}  // namespace tape::detail
