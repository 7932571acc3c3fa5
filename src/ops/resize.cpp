// Resizing works one axis at a time: the shapes fix each output's sources and weights, and gathers apply
// them.
#include "ops/window.h"

namespace tape {
namespace detail {
namespace {

// Output i lies at numerator(i) / denominator on the input. Whole numbers keep ties exact.
struct ResizedLine {
  ResizedLine(std::int64_t from, std::int64_t to, bool align_corners, Device device)
      : denominator(align_corners ? 2 * std::max<std::int64_t>(to - 1, 1) : checked_multiply(2, to)) {
    const std::int64_t last = checked_multiply(from, denominator) - denominator;
    const Tensor i = counting(to, device);
    numerator = clip(align_corners ? i * (2 * (from - 1)) : i * (2 * from) + (from - to), 0, last);
  }

  std::int64_t denominator;
  Tensor numerator;
};

Tensor resized_along(const Tensor& x, int axis, std::int64_t extent, const ResizeOptions& options) {
  const std::int64_t from = x.dim(axis);
  if (from == extent) return x;
  const auto [denominator, numerator] = ResizedLine(from, extent, options.align_corners, x.device());
  if (options.method == Interpolation::nearest)
    return gather(x, floor_divide(numerator + denominator / 2, denominator), axis);
  const Tensor below = floor_divide(numerator, denominator);
  const Tensor fraction = reshape(cast(numerator - below * denominator, DType::float64) / denominator,
                                  with_extent(Dims(4, 1), axis, extent));
  // With chain(), an infinite neighbour of weight 0 does no harm.
  return chain(gather(x, below, axis), narrowed(1 - fraction, x.dtype())) +
         chain(gather(x, minimum(below + 1, from - 1), axis), narrowed(fraction, x.dtype()));
}

}  // namespace
}  // namespace detail

Tensor resize2d(Operand nhwc, Size2d size, ResizeOptions options) {
  using namespace detail;
  const Call call("resize2d", nhwc);
  const Tensor& x = tensor_of(nhwc);
  const bool blends = options.method == Interpolation::linear;
  if (!blends && options.method != Interpolation::nearest)
    fail("the method must be Interpolation::nearest or Interpolation::linear");
  require_images(blends ? spec_of(x) : spec_of(x).with(DType::float32), 2);
  const Dims extents = {size.height(), size.width()};
  for (int i = 0; i < 2; ++i) {
    if (!size.given() || extents[i] < 0 || (extents[i] > 0 && x.dim(i + 1) == 0))
      fail("images of shape {} cannot be resized to {}", x.shape(), extents);
  }
  const Shape shape = {x.dim(0), extents[0], extents[1], x.dim(3)};
  if (element_count(shape) == 0) return reshape(slice(x, 0, 0, 0), shape);
  // Whole rows are the cheaper to gather, so they are taken from the larger image.
  Tensor y = identity(blends ? widened(x) : x);
  for (const int axis : extents[0] > x.dim(1) ? std::array{2, 1} : std::array{1, 2})
    y = resized_along(y, axis, extents[axis - 1], options);
  return call.result(narrowed(std::move(y), x.dtype()));
}

}  // namespace tape
