#pragma once

#include "ops/support.h"

namespace tape::detail {

// The mean and the variance that normalise a float32 or float64 tensor along some axes, which are kept. As in
// layer_norm, data far from 0 keeps its precision, and huge values are scaled down before they are squared.
class Moments {
 public:
  Moments(const Tensor& x, const Axes& axes);

  Tensor mean() const { return (center_ + residue_) / unit_; }
  Tensor variance() const { return spread_ / unit_ / unit_; }
  // 1 / sqrt(variance + epsilon).
  Tensor inverse_deviation(double epsilon) const { return scaled_inverse_deviation(epsilon) * unit_; }
  // (x - mean) / sqrt(variance + epsilon) * scale + offset. Only once, since it reuses a buffer.
  Tensor take_normalized(double epsilon, const Tensor& scale, const Tensor& offset);
  // (x - mean) / (sqrt(variance) + floor).
  Tensor over_deviation(double floor) const;

 private:
  void measure(Tensor centered, const Axes& axes);
  Tensor scaled_inverse_deviation(double epsilon) const;

  // All but the first are of x times unit_, which is a power of two. The mean is center_ + residue_.
  Tensor unit_, center_, centered_, residue_, spread_;
};

}  // namespace tape::detail
