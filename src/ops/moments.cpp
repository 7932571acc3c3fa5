#include "ops/moments.h"

#include "ops/shortcuts.h"

namespace tape::detail {

Moments::Moments(const Tensor& x, const Axes& axes) {
  require_float(x.dtype());
  const bool single = x.dtype() == DType::float32;
  const Tensor values = stop_gradient(x);
  const Tensor low = min(values, axes, true);
  const Tensor high = max(values, axes, true);
  unit_ = where(high - low > (single ? 0x1p48 : 0x1p384), single ? 0x1p-80 : 0x1p-640, ones_like(low));
  center_ = clip(tape::mean(values, axes, true), low, high) * unit_;
  centered_ = multiply_add(x, unit_, -center_);
  residue_ = tape::mean(centered_, axes, true);
  // No element is nearer to the mean than the center is, so this cancels at most one bit.
  spread_ = mean_square(centered_, axes, true) - square(residue_);
}

Tensor Moments::scaled_inverse_deviation(double epsilon) const {
  return rsqrt(spread_ + epsilon * unit_ * unit_);
}

Tensor Moments::take_normalized(double epsilon, const Tensor& scale, const Tensor& offset) {
  const Tensor factor = scale * scaled_inverse_deviation(epsilon);
  return multiply_add(std::move(centered_), factor, offset - residue_ * factor);
}

Tensor Moments::over_deviation(double floor) const {
  return (centered_ - residue_) / (sqrt(spread_) + floor * unit_);
}

}  // namespace tape::detail
