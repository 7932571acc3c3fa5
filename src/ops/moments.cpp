#include "ops/moments.h"

#include "ops/shortcuts.h"

namespace tape::detail {

Moments::Moments(const Tensor& x, const Axes& axes) {
  require_float(x.dtype());
  const bool single = x.dtype() == DType::float32;
  const Tensor values = stop_gradient(x);
  const double widest_range = single ? 0x1p48 : 0x1p384;
  center_ = tape::mean(values, axes, true);
  // Where a look at the result is free, it saves the search for the range, and the scaling's derivative.
  if (x.device() == Device::cpu() && this_thread.tracer == nullptr && this_thread.mapper == nullptr) {
    unit_ = constant(1, spec_of(center_));
    measure(x + -center_, axes);
    if (all(logical_and(square(residue_) <= spread_, spread_ < widest_range * widest_range)).item<bool>())
      return;
  }
  const Tensor low = min(values, axes, true);
  const Tensor high = max(values, axes, true);
  unit_ = where(high - low > widest_range, single ? 0x1p-80 : 0x1p-640, ones_like(low));
  center_ = clip(center_, low, high) * unit_;
  // No element is nearer to the mean than this center is, so the spread cancels at most one bit.
  measure(multiply_add(x, unit_, -center_), axes);
}

void Moments::measure(Tensor centered, const Axes& axes) {
  centered_ = std::move(centered);
  residue_ = tape::mean(centered_, axes, true);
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
