// Horner's rule. The coefficients are arguments, because device code cannot read a table on the host.
#pragma once

#include <cmath>

#include "kernels/common/any_device.h"

namespace tape::detail {

// The highest power comes first. Odd and even powers are summed apart, which halves the latency.
template <class Math, class V, class... Rest>
TAPE_ANY_DEVICE V polynomial_at(V x, double first, double second, Rest... rest) {
  using T = typename Math::Element;
  [[maybe_unused]] const V squared = x * x;
  V odd = static_cast<T>(first) - V{};
  V even = static_cast<T>(second) - V{};
  [[maybe_unused]] V next{};
  ((next = Math::multiply_add(odd, squared, static_cast<T>(rest) - V{}), odd = even, even = next), ...);
  return Math::multiply_add(odd, x, even);
}

// A number of about 106 bits: high + low.
struct DoubleDouble {
  double high = 0, low = 0;

  TAPE_ANY_DEVICE DoubleDouble times_plus(double factor, DoubleDouble term) const {
    const double product = high * factor;
    const double sum = product + term.high;
    const double added = sum - product;
    const double sum_error = (product - (sum - added)) + (term.high - added);
    return {sum, sum_error + std::fma(high, factor, -product) + (low * factor + term.low)};
  }
  TAPE_ANY_DEVICE double rounded() const { return high + low; }
};

// A polynomial and its derivative, to that precision.
struct PreciseHorner {
  DoubleDouble value, slope;

  // `x` is the variable, or that plus a constant.
  [[gnu::noinline]] TAPE_ANY_DEVICE void step(double x, DoubleDouble coefficient) {
    slope = slope.times_plus(x, value);
    value = value.times_plus(x, coefficient);
  }
};

}  // namespace tape::detail
