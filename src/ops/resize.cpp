// Resizing works one axis at a time, unless it only picks pixels that have many channels.
#include "kernels/common/interpolation.h"
#include "ops/window.h"
#include "tape/core/thresholds.h"

namespace tape {
namespace detail {
namespace {

struct Resample {
  static constexpr const char* name = "resample";
  static constexpr RuleClass rule_class = RuleClass::linear;
  Resampling line;
  int axis;

  void attributes(AttributeList& list) const {
    list("from", line.from)("to", line.to)("align_corners", line.align_corners)(
        "transposed", line.transposed)("axis", axis);
  }
  TensorSpec infer(Inputs in) const {
    return in[0].with(with_extent(in[0].shape, axis, line.transposed ? line.from : line.to));
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.resample(line, axis, in[0], out);
  }
  Tensor batch(Batch& x) const { return x.run(Resample{line, axis + 1}); }
  void transpose(Pullback& pull) const {
    Resample back = *this;
    back.line.transposed = !line.transposed;
    pull.add(0, apply(back, pull.take_gradient()));
  }
};

Resampling resampling_of(const Tensor& x, int axis, std::int64_t extent, const ResizeOptions& options) {
  checked_multiply(checked_multiply(x.dim(axis), extent), 8);  // so that no place on the line overflows
  return {x.dim(axis), extent, options.align_corners};
}

Tensor nearest_sources(const Resampling& resampling, Device device) {
  const ResizedLine line(resampling);
  const Tensor places = clip(counting(resampling.to, device) * line.slope + line.offset, 0, line.end);
  return floor_divide(places + line.denominator / 2, line.denominator);
}

Tensor resized_along(const Tensor& x, int axis, std::int64_t extent, const ResizeOptions& options) {
  if (x.dim(axis) == extent) return x;
  const Resampling resampling = resampling_of(x, axis, extent, options);
  if (options.method == Interpolation::linear) return apply(Resample{resampling, axis}, x);
  return gather(x, nearest_sources(resampling, x.device()), axis);
}

Tensor nearest_pixels(const Tensor& x, const Dims& extents, const ResizeOptions& options) {
  const auto sources = [&](int axis) {
    return nearest_sources(resampling_of(x, axis, extents[axis - 1], options), x.device());
  };
  return gather(reshape(x, {x.dim(0), -1, x.dim(3)}), expand_dims(sources(1) * x.dim(2), 1) + sources(2), 1);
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
  if (!blends && x.dim(3) >= thresholds.least_gathered_channels && extents[0] != x.dim(1) &&
      extents[1] != x.dim(2))
    return call.result(nearest_pixels(x, extents, options));
  // Whole rows are the cheaper to move, so they are taken from the larger image.
  Tensor y = identity(blends ? widened(x) : x);
  for (const int axis : extents[0] > x.dim(1) ? std::array{2, 1} : std::array{1, 2})
    y = resized_along(y, axis, extents[axis - 1], options);
  return call.result(narrowed(std::move(y), x.dtype()));
}

}  // namespace tape
