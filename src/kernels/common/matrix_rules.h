// What the backends' linear algebra has in common.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "kernels/common/any_device.h"
#include "tape/api/shape.h"

namespace tape::detail {

enum class MatrixFault : std::uint8_t { not_positive_definite, singular, not_converged };

// Throws the NumericsError for the matrix at that flat position of a batch.
[[noreturn]] void fail_matrix(MatrixFault fault, const Shape& batch, std::int64_t position);

// A product of pivots, with the exponent kept apart so that no partial product leaves the range.
class PivotProduct {
 public:
  TAPE_ANY_DEVICE void multiply(double pivot) {
    fraction_ *= in_range(pivot);
    fraction_ = in_range(fraction_);
  }
  TAPE_ANY_DEVICE double value() const {
    constexpr std::int64_t far_out = 4096;
    if (fraction_ == 0) return 0;
    if (exponent_ == 0) return fraction_;
    return std::ldexp(fraction_, static_cast<int>(exponent_ > far_out    ? far_out
                                                  : exponent_ < -far_out ? -far_out
                                                                         : exponent_));
  }
  TAPE_ANY_DEVICE double sign() const { return fraction_ > 0 ? 1 : fraction_ < 0 ? -1 : std::abs(fraction_); }
  TAPE_ANY_DEVICE double log_abs() const {
    return std::log(std::abs(fraction_)) + static_cast<double>(exponent_) * std::numbers::ln2;
  }

 private:
  TAPE_ANY_DEVICE double in_range(double x) {
    if (std::abs(x) > 0x1p-500 && std::abs(x) < 0x1p500) return x;
    int exponent = 0;
    const double fraction = std::frexp(x, &exponent);
    exponent_ += std::isfinite(x) ? exponent : 0;
    return fraction;
  }

  double fraction_ = 1;
  std::int64_t exponent_ = 0;
};

}  // namespace tape::detail
