#include "ops/window.h"

namespace tape::detail {
namespace {

void require_positive_size(const char* what, Size2d size) {
  if (size.height() < 1 || size.width() < 1)
    fail("the {} must be at least 1, but got [{}, {}]", what, size.height(), size.width());
}

Window unpadded_window(Size2d taps, const ConvOptions& options) {
  require_positive_size("window's extents", taps);
  require_positive_size("strides", options.strides);
  require_positive_size("dilations", options.dilations);
  if (options.padding != Padding::valid && options.padding != Padding::same)
    fail("the padding must be Padding::valid or Padding::same");
  return {{taps.height(), options.strides.height(), options.dilations.height()},
          {taps.width(), options.strides.width(), options.dilations.width()}};
}

std::int64_t window_span(const WindowAxis& axis) {
  return checked_add(checked_multiply(axis.taps - 1, axis.dilation), 1);
}

// Pads as much as `result` windows need. An odd position goes after the image.
void pad_window(WindowAxis& axis, std::int64_t image, std::int64_t result) {
  if (result == 0) return;
  const std::int64_t reach = checked_add(checked_multiply(result - 1, axis.stride), window_span(axis));
  const std::int64_t total = std::max<std::int64_t>(reach - image, 0);
  axis.before = total / 2;
  axis.after = total - axis.before;
}

Placement with_padding(Placement placement) {
  pad_window(placement.window.height, placement.image_height, placement.result_height);
  pad_window(placement.window.width, placement.image_width, placement.result_width);
  return placement;
}

}  // namespace

void require_images(const TensorSpec& nhwc) {
  require_float(nhwc.dtype);
  if (nhwc.rank() != 4) fail("images must be [batch, height, width, channels], but got shape {}", nhwc.shape);
}

Placement place_on_image(const Shape& nhwc, Size2d taps, const ConvOptions& options) {
  const Window window = unpadded_window(taps, options);
  const auto result_extent = [&](const WindowAxis& axis, std::int64_t image) {
    if (options.padding == Padding::same || image == 0) return divide_up(image, axis.stride);
    if (image < window_span(axis)) {
      fail("a window that spans [{}, {}] does not fit images of shape {}; use Padding::same, or pad them",
           window_span(window.height), window_span(window.width), nhwc);
    }
    return (image - window_span(axis)) / axis.stride + 1;
  };
  return with_padding({window, nhwc[1], nhwc[2], result_extent(window.height, nhwc[1]),
                       result_extent(window.width, nhwc[2])});
}

Placement place_on_result(const Shape& nhwc, Size2d taps, const ConvOptions& options) {
  const Window window = unpadded_window(taps, options);
  const auto image_extent = [&](const WindowAxis& axis, std::int64_t result) {
    const std::int64_t overhang = options.padding == Padding::same ? 0 : window_span(axis) - axis.stride;
    return checked_add(checked_multiply(result, axis.stride), std::max<std::int64_t>(overhang, 0));
  };
  return with_padding(
      {window, image_extent(window.height, nhwc[1]), image_extent(window.width, nhwc[2]), nhwc[1], nhwc[2]});
}

}  // namespace tape::detail
