#include "ops/window.h"

namespace tape::detail {
namespace {

// Pads as much as the windows need. Of what Padding::same adds, an odd position goes after the image.
void pad_window(PlacedAxis& axis, Padding padding) {
  if (padding == Padding::same) axis.before = std::max<std::int64_t>(axis.reach() - axis.image, 0) / 2;
  if (axis.result == 0) axis.before = 0;
  axis.after = std::max<std::int64_t>(axis.reach() - axis.before - axis.image, 0);
}

}  // namespace

void require_images(const TensorSpec& images, int axes) {
  require_float(images.dtype);
  if (images.rank() != axes + 2)
    fail("images must be [batch, {}, channels], but got shape {}", image_axis_names(axes), images.shape);
}

const char* image_axis_names(int axes) {
  return axes == 1 ? "width" : axes == 2 ? "height, width" : "depth, height, width";
}

Dims sizes_for(int axes, const SizeNd& sizes, const char* what) {
  const Dims& given = Access::sizes(sizes);
  if (given.size() != 1 && std::ssize(given) != axes)
    fail("the {} must be one number, or one for each of {} axes, but got {}", what, axes, given);
  if (std::ranges::min(given) < 1) fail("the {} must be at least 1, but got {}", what, given);
  return given.size() == 1 ? Dims(axes, given[0]) : given;
}

Placement unplaced_window(const Dims& taps, const ConvNdOptions& options) {
  const auto axes = static_cast<int>(taps.size());
  sizes_for(axes, taps, "window's extents");
  const Dims strides = sizes_for(axes, options.strides, "strides");
  const Dims dilations = sizes_for(axes, options.dilations, "dilations");
  if (options.padding != Padding::valid && options.padding != Padding::same)
    fail("the padding must be Padding::valid or Padding::same");
  const Paddings& pads = options.pads;
  if (!pads.empty() && options.padding == Padding::same)
    fail("pads and Padding::same cannot be used together");
  if (!pads.empty() && pads.size() != taps.size())
    fail("the pads must be one pair for each of {} image axes, but got {}", axes, pads.size());
  Placement placement;
  for (int i = 0; i < axes; ++i)
    placement.push_back({{taps[i], strides[i], dilations[i], pads.empty() ? 0 : pads[i].first,
                          pads.empty() ? 0 : pads[i].second}});
  return placement;
}

void require_outward_pads(const WindowAxis& axis) {
  if (axis.before < 0 || axis.after < 0)
    fail("the pads ({}, {}) must not be negative", axis.before, axis.after);
}

Placement place_on_image(const Shape& images, const Dims& taps, const ConvNdOptions& options) {
  Placement placement = unplaced_window(taps, options);
  for (std::size_t i = 0; i < placement.size(); ++i) {
    PlacedAxis& axis = placement[i];
    require_outward_pads(axis);
    axis.image = images[i + 1];
    const std::int64_t padded = checked_add(axis.image, checked_add(axis.before, axis.after));
    if (options.padding == Padding::same || axis.image == 0) {
      axis.result = divide_up(axis.image, axis.stride);
    } else if (padded >= axis.span()) {
      axis.result = (padded - axis.span()) / axis.stride + 1;
    } else {
      Dims spans;
      for (const PlacedAxis& each : placement) spans.push_back(each.span());
      fail("a window that spans {} does not fit images of shape {}; use Padding::same, or pad them", spans,
           images);
    }
    pad_window(axis, options.padding);
  }
  return placement;
}

Placement place_on_result(const Shape& results, const Dims& taps, const ConvNdOptions& options) {
  Placement placement = unplaced_window(taps, options);
  for (std::size_t i = 0; i < placement.size(); ++i) {
    PlacedAxis& axis = placement[i];
    axis.result = results[i + 1];
    if (options.pads.empty()) {
      const std::int64_t overhang = options.padding == Padding::same ? 0 : axis.span() - axis.stride;
      axis.image =
          checked_add(checked_multiply(axis.result, axis.stride), std::max<std::int64_t>(overhang, 0));
    } else {
      const std::int64_t removed = checked_add(axis.before, axis.after);
      axis.image = axis.result == 0 ? 0 : checked_add(axis.reach(), checked_multiply(removed, -1));
      if (axis.image < 0 || (axis.result > 0 && std::max(axis.before, axis.after) > axis.reach()))
        fail("the pads ({}, {}) remove more than the output's extent of {}", axis.before, axis.after,
             axis.reach());
    }
    pad_window(axis, options.padding);
  }
  return placement;
}

Tensor join_batch(const Tensor& x) {
  return reshape(x, joined({x.dim(0) * x.dim(1)}, dims_from(x.shape(), 2)));
}

Tensor split_batch(const Tensor& x, std::int64_t batch, std::int64_t planes) {
  return reshape(x, joined({batch, planes}, dims_from(x.shape(), 1)));
}

}  // namespace tape::detail
