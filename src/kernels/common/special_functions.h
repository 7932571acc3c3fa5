// The functions of <tape/special.h>. Common arguments go through whole registers, and rare ones one by one
// through float64. Few are inlined, since a loop has two copies of its body.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/common/element_ops.h"
#include "kernels/common/special_fits.h"

namespace tape::detail {

// Whether its function is in this file. Their rows are together.
constexpr bool is_special(ElementOp op) {
  return op >= ElementOp::lgamma && op <= ElementOp::normal_moment_ratio;
}

// What needs branches or loops. Each takes any argument, since `by_lane` gives it every lane.
struct ScalarSpecial {
  // The `Math` of one double.
  struct Math {
    using Value = double;
    using Element = double;
    TAPE_ANY_DEVICE static bool any(int mask) { return mask != 0; }
    TAPE_ANY_DEVICE static double abs(double x) { return std::abs(x); }
    TAPE_ANY_DEVICE static double log(double x) { return std::log(x); }
    TAPE_ANY_DEVICE static double multiply_add(double a, double b, double c) { return a * b + c; }
    TAPE_ANY_DEVICE static double floor(double x) { return std::floor(x); }
  };
  static constexpr double infinity = std::numeric_limits<double>::infinity();
  static constexpr double pi = std::numbers::pi;
  // Beyond this, 1 / gamma(x) is about to overflow.
  static constexpr double precise_from = -160;

  // It bounds the loops, whatever a spare lane holds.
  TAPE_ANY_DEVICE static bool is_order(double order) { return order >= 1 && order <= 1900; }

  // 1 / gamma(x) for a negative x. Near the zeros of lgamma and digamma, the reflection formulas cancel.
  [[gnu::noinline]] TAPE_ANY_DEVICE static PreciseHorner reciprocal_gamma(double x) {
    const double whole = std::round(x);
    PreciseHorner product = SpecialFits<Math>::reciprocal_gamma(x - whole);
    for (int k = 0; k <= static_cast<int>(-whole); ++k) product.step(x + k, {});
    return product;
  }

  // These two are templates only because SpecialFunctions is not complete yet.
  template <class Positive = SpecialFunctions<Math>>
  [[gnu::noinline]] TAPE_ANY_DEVICE static double reflected_lgamma(double x) {
    if (!(x < 0) || x == -infinity) return x;
    const double offset = x - std::round(x);
    if (offset == 0) return infinity;
    const double mirrored = Positive::positive_lgamma(-x);
    const double result = -std::log(std::abs(x * std::sin(pi * offset)) / pi) - mirrored;
    if (x < precise_from || std::abs(result) > 0.25 + std::abs(mirrored) / 2) return result;
    const DoubleDouble reciprocal = reciprocal_gamma(x).value;
    const double excess =
        std::abs(reciprocal.high) - 1 + (reciprocal.high < 0 ? -reciprocal.low : reciprocal.low);
    return excess < -0.5 ? -std::log(std::abs(reciprocal.rounded())) : -std::log1p(excess);
  }

  template <class Positive = SpecialFunctions<Math>>
  [[gnu::noinline]] TAPE_ANY_DEVICE static double reflected_digamma(double x) {
    if (!(x < 0)) return x;
    if (x == std::round(x)) return std::numeric_limits<double>::quiet_NaN();
    const double offset = x - std::round(x);
    const double mirrored = Positive::positive_digamma(1 - x);
    const double cotangent = std::abs(offset) < 0.25 ? 1 / std::tan(pi * offset)
                                                     : std::tan(pi * (std::copysign(0.5, offset) - offset));
    const double result = mirrored - pi * cotangent;
    if (x < precise_from || std::abs(result) > 0.25 + std::abs(mirrored) / 2) return result;
    const PreciseHorner reciprocal = reciprocal_gamma(x);
    return -reciprocal.slope.rounded() / reciprocal.value.rounded();
  }

  // 1 - (x / (x + gap))^power.
  [[gnu::noinline]] TAPE_ANY_DEVICE static double fall_across(double gap, double x, int power) {
    return gap == infinity ? 1 : -std::expm1(-power * std::log1p(gap / x));
  }

  // x^s (zeta(s, x) - zeta(s, x + gap)) for x > 0: the first terms, then Euler and Maclaurin's formula.
  [[gnu::noinline]] TAPE_ANY_DEVICE static double scaled_zeta(int s, double x, double gap) {
    double sum = 0;
    double term = 1;
    double at = x;
    for (int k = 1; at < s + 8; ++k) {
      sum += term * fall_across(gap, at, s);
      at = x + k;
      term = std::exp(-s * std::log1p(k / x));
      if (term < 0x1p-60) return sum;
    }
    double corrections = 0;
    double rising = s / at;
    int power = s + 1;
    const auto correct = [&](double bernoulli) {
      corrections += bernoulli * rising * fall_across(gap, at, power);
      const int index = power - s + 1;
      rising *= power * (power + 1.0) / ((index + 1.0) * (index + 2) * at * at);
      power += 2;
    };
    [&](auto... bernoulli) { (correct(bernoulli / 2), ...); }(1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30,
                                                              5.0 / 66, -691.0 / 2730, 7.0 / 6, -3617.0 / 510,
                                                              43867.0 / 798, -174611.0 / 330);
    return sum +
           term * (at / (s - 1) * fall_across(gap, at, s - 1) + (fall_across(gap, at, s) / 2 + corrections));
  }

  // n! (zeta(n + 1, x) - zeta(n + 1, x + gap)). Exponents are kept apart, as any factor may be out of range.
  [[gnu::noinline]] TAPE_ANY_DEVICE static double factorial_zeta(int n, double x, double gap = infinity) {
    int shift = 0;
    double base = std::frexp(x, &shift);
    if (base < 0.7) {
      base *= 2;
      --shift;
    }
    int exponent = 0;
    double product = std::frexp(scaled_zeta(n + 1, x, gap), &exponent);
    for (int k = 2; k <= n; ++k) {
      product *= k;
      if (product < 0x1p16) continue;
      product *= 0x1p-16;
      exponent += 16;
    }
    return std::ldexp(product * std::pow(base, -1.0 - n), exponent - shift * (n + 1));
  }

  [[gnu::noinline]] TAPE_ANY_DEVICE static double polygamma(double x, double order) {
    if (!is_order(order) || x != x) return std::numeric_limits<double>::quiet_NaN();
    const int n = static_cast<int>(order);
    const double sign = n % 2 == 1 ? 1 : -1;
    if (x > 0) return sign * (x == infinity ? 0 : factorial_zeta(n, x));
    if (x == std::round(x)) return sign * infinity;
    // The sum over all the integers' poles, less those to the right of 0.
    const double offset = x - std::round(x);
    const double nearest = std::abs(offset);
    const double difference = factorial_zeta(n, nearest, 1 - 2 * nearest);
    if (difference == infinity) return sign > 0 || offset < 0 ? infinity : -infinity;
    const double periodic =
        sign > 0 ? 2 * (factorial_zeta(n, nearest) - difference / 2) : std::copysign(difference, -offset);
    return periodic == infinity ? periodic : periodic - factorial_zeta(n, 1 - x);
  }

  // c(k) of src/ops/special.cpp, which obeys c(k) (c(k + 1) - x) = k. That is stable upwards for positive x,
  // and downwards for negative x, where it forgets its start the faster the farther x is from 0.
  [[gnu::noinline]] TAPE_ANY_DEVICE static double normal_moment_ratio(double x, double order) {
    if (!is_order(order)) return std::numeric_limits<double>::quiet_NaN();
    const int k = static_cast<int>(order);
    if (x < -1e10) return k / -x;
    if (!(x < -0.75)) {
      const double density = std::exp(-x * x / 2) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
      double ratio = x + density / std::erfc(-x / std::numbers::sqrt2);
      for (int i = 1; i < k; ++i) ratio = x + i / ratio;
      return ratio;
    }
    const double root = std::sqrt(order) - 13 / x;
    const int start = static_cast<int>(root * root) + 8;
    const double shifted = 1 / std::sqrt(x * x + 4 * start) - x;
    double ratio = 2 * start / (shifted + std::sqrt(shifted * shifted + 4 * start));
    for (int i = start - 1; i >= k; --i) ratio = i / (ratio - x);
    return ratio;
  }
};

template <class Math>
struct SpecialFunctions {
  using V = typename Math::Value;
  using T = typename Math::Element;
  using Fits = SpecialFits<Math>;
  static constexpr T infinity = std::numeric_limits<T>::infinity();
  static constexpr T root_half = std::numbers::sqrt2_v<T> / 2;
  // From here on, the gamma functions follow their asymptotic series.
  static constexpr int far = 8;

  TAPE_ANY_DEVICE static V all(T value) { return value - V{}; }

  // For x above -1/2. A small x is moved by whole steps to near 2, where the polynomial has the zero.
  TAPE_ANY_DEVICE static V positive_lgamma(V x) {
    const auto is_small = x < far;
    const V small = is_small ? x : V{};
    const V whole = Math::floor(small + T(0.5));
    V near{};
    V steps = x;
    if (Math::any(is_small)) {
      const V offset = small - whole;
      near = offset * Fits::log_gamma_near(offset);
      V product = all(1);
      for (int k = 1; k < far - 1; ++k) product *= whole >= T(k + 2) ? small - T(k) : all(1);
      steps = is_small ? (whole == 0 ? Math::abs(x + x * x) : whole == 1 ? x : product) : x;
    }
    const V logarithm = Math::log(steps);
    const V inverse = 1 / (is_small ? all(1) : x);
    constexpr T constant = T(0.41893853320467274);  // (log(2 pi) - 1) / 2
    const V stirling =
        (x - T(0.5)) * (logarithm - 1) + (constant + inverse * Fits::log_gamma_far(inverse * inverse));
    return is_small ? (whole < 2 ? near - logarithm : near + logarithm) : stirling;
  }
  [[gnu::noinline, gnu::flatten]] TAPE_ANY_DEVICE static V lgamma(V x) {
    const V y = positive_lgamma(x);
    const auto reflects = x < T(-0.25);
    if (!Math::any(reflects)) return y;
    return reflects ? Math::by_lane([](T v) { return static_cast<T>(ScalarSpecial::reflected_lgamma(v)); }, x)
                    : y;
  }

  // For x of 0 or more. A small x is moved into [1, 2), and the steps are summed as one fraction.
  TAPE_ANY_DEVICE static V positive_digamma(V x) {
    const auto is_small = x < far;
    V near{};
    if (Math::any(is_small)) {
      const V small = is_small ? x : V{};
      const V offset = small - Math::floor(small);
      V above = (offset - Fits::digamma_zero - Fits::digamma_zero_rest) * Fits::digamma_near(offset - T(0.5));
      V below = offset + 1;
      above = small < 1 ? above * small - below : small < 2 ? above : above + 1;
      below = small < 1 ? below * small : below;
      for (int k = 2; k < far - 1; ++k) {
        const auto takes_step = small >= T(k + 1);
        const V step = offset + T(k);
        above = takes_step ? above * step + below : above;
        below = takes_step ? below * step : below;
      }
      near = above / below;
      if (!Math::any(x >= far)) return is_small ? near : x;
    }
    const V inverse = 1 / x;
    const V series = Math::log(x) - inverse * (T(0.5) + inverse * Fits::digamma_far(inverse * inverse));
    return is_small ? near : series;
  }
  [[gnu::noinline, gnu::flatten]] TAPE_ANY_DEVICE static V digamma(V x) {
    const V y = positive_digamma(x);
    if (!Math::any(x < 0)) return y;
    return x < 0 ? Math::by_lane([](T v) { return static_cast<T>(ScalarSpecial::reflected_digamma(v)); }, x)
                 : y;
  }

  TAPE_ANY_DEVICE static V positive_trigamma(V x) {
    V inverse = 1 / (x + far);
    V sum = inverse + inverse * inverse * (T(0.5) + inverse * Fits::trigamma_far(inverse * inverse));
    for (int k = far - 1; k >= 0; --k) {
      inverse = 1 / (x + T(k));
      sum += inverse * inverse;
    }
    return sum;
  }
  [[gnu::noinline, gnu::flatten]] TAPE_ANY_DEVICE static V polygamma(V x, V order) {
    const V trigamma = positive_trigamma(x);
    const auto is_rare = (x < 0) | (order != 1);
    if (!Math::any(is_rare)) return trigamma;
    const auto scalar = [](T v, T n) { return static_cast<T>(ScalarSpecial::polygamma(v, n)); };
    return is_rare ? Math::by_lane(scalar, x, is_rare ? order : V{}) : trigamma;
  }

  // factor exp(-rate x^2), for a rate of 1 or 1/2. The square of x's leading bits is exact, so that exp has
  // no error to magnify. The shift lets the result fade through the subnormals.
  TAPE_ANY_DEVICE static V gaussian(V factor, T rate, V x) {
    constexpr T limit = sizeof(T) == 4 ? 15 : 40;
    constexpr T grid = sizeof(T) == 4 ? 0x1p8 : 0x1p20;
    const auto vanishes = Math::abs(x) > limit;
    const V size = vanishes ? V{} : Math::abs(x);
    const V leading = Math::round(size * grid) * (1 / grid);
    const V exponent = -rate * leading * leading;
    const V rest = rate * (leading - size) * (leading + size);
    const V scaled = factor + factor * rest * polynomial_at<Math>(rest, 1.0 / 24, 1.0 / 6, 0.5, 1.0);
    const auto shifts = exponent < -64;
    constexpr T unshift = T(1.6038108905486378e-28);  // exp(-64)
    const V y = scaled * Math::exp(shifts ? exponent + 64 : exponent) * (shifts ? all(unshift) : all(1));
    return vanishes ? V{} : y;
  }
  // It is between 1.1 and 1.8, and erfc(x) = exp(-x^2) / (1 + x erfc_growth(x)) for x of 0 or more.
  TAPE_ANY_DEVICE static V erfc_growth(V x) { return Fits::erfc_growth(T(0.5) - 3 / (x + 3)); }
  TAPE_ANY_DEVICE static V scaled_erfc(V x) { return 1 / (1 + x * erfc_growth(x)); }

  [[gnu::noinline, gnu::flatten]] TAPE_ANY_DEVICE static V erfc(V x) {
    const V tail = gaussian(scaled_erfc(Math::abs(x)), 1, x);
    return x < 0 ? 2 - tail : tail;
  }
  [[gnu::noinline, gnu::flatten]] TAPE_ANY_DEVICE static V erfc_slope(V x) {
    return gaussian(all(-2 * std::numbers::inv_sqrtpi_v<T>), 1, x);
  }

  [[gnu::noinline, gnu::flatten]] TAPE_ANY_DEVICE static V erfinv(V x) {
    const V depth = -Math::log((1 - x) * (1 + x));
    const V middle = x * Fits::erfinv_middle(depth - 2);
    if (!Math::any(depth > 4)) return middle;
    const V root = Math::sqrt(depth);
    const V tail = x * root * Fits::erfinv_tail(1 / root - T(0.3125));
    return depth == infinity ? x * infinity : depth > 4 ? tail : middle;
  }
  // sqrt(pi) / 2 exp(y^2), in a form that does not magnify the error of y.
  [[gnu::noinline, gnu::flatten]] TAPE_ANY_DEVICE static V erfinv_slope(V x) {
    const V gap = 1 - Math::abs(x);
    const V slope = T(0.5 / std::numbers::inv_sqrtpi) * scaled_erfc(Math::abs(erfinv(x))) / gap;
    return gap == 0 ? all(infinity) : slope;
  }

  [[gnu::noinline, gnu::flatten]] TAPE_ANY_DEVICE static V log_ndtr(V x) {
    const V scaled = T(0.5) * scaled_erfc(Math::abs(x) * root_half);
    const V tail = gaussian(scaled, T(0.5), x < 0 ? V{} : x);
    const V rounded = x < 0 ? scaled : 1 - tail;
    // On the right, what 1 - tail has lost to rounding is put back.
    return -((x < 0 ? T(0.5) * x * x : (tail - (1 - rounded)) * (1 + tail)) - Math::log(rounded));
  }
  [[gnu::noinline, gnu::flatten]] TAPE_ANY_DEVICE static V log_ndtr_slope(V x) {
    constexpr T at_zero = T(std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    // The slope at -|x|, which is also the density over the tail.
    const V left =
        at_zero + Math::abs(x) * (std::numbers::inv_sqrtpi_v<T> * erfc_growth(Math::abs(x) * root_half));
    const V density = gaussian(all(at_zero / 2), T(0.5), x < 0 ? V{} : x);
    return x < T(-1e9) ? -x : x < 0 ? left : density / (1 - density / left);
  }
  TAPE_ANY_DEVICE static V normal_moment_ratio(V x, V order) {
    return Math::by_lane([](T v, T k) { return static_cast<T>(ScalarSpecial::normal_moment_ratio(v, k)); }, x,
                         order);
  }
};

}  // namespace tape::detail
