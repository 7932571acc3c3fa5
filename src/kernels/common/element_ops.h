// Every elementwise op: its row in the table, and its function, written once for all backends.
#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

#include "kernels/common/any_device.h"
#include "tape/core/kernel_options.h"

namespace tape::detail {

struct ElementTraits {
  enum class Takes : std::uint8_t { floats, numbers, anything };
  enum class Kind : std::uint8_t {
    arithmetic,  // a C++ number stays float32 beside 16-bit floats
    picks,       // gives one of its inputs, so such a number is rounded first
    compares,    // the same, with a boolean result
    selects      // picks by a boolean first input
  };
  enum class Cost : std::uint8_t {
    light,     // a few instructions, so that a call would cost more than the work
    moderate,  // still bound by memory
    heavy
  };

  const char* name;
  int arity;
  Takes takes;
  Kind kind;
  Cost cost;
};

// clang-format off
#define TAPE_ELEMENT_OPS(ROW) \
  ROW(negative,              1, numbers,  arithmetic, light) \
  ROW(abs,                   1, numbers,  arithmetic, light) \
  ROW(sign,                  1, numbers,  arithmetic, light) \
  ROW(square,                1, numbers,  arithmetic, light) \
  ROW(relu,                  1, numbers,  arithmetic, light) \
  ROW(add,                   2, numbers,  arithmetic, light) \
  ROW(subtract,              2, numbers,  arithmetic, light) \
  ROW(multiply,              2, numbers,  arithmetic, light) \
  ROW(pow,                   2, numbers,  arithmetic, heavy) \
  ROW(floor_divide,          2, numbers,  arithmetic, heavy) \
  ROW(mod,                   2, numbers,  arithmetic, heavy) \
  ROW(maximum,               2, anything, picks,      light) \
  ROW(minimum,               2, anything, picks,      light) \
  ROW(clip,                  3, anything, picks,      light) \
  ROW(sqrt,                  1, floats,   arithmetic, moderate) \
  ROW(rsqrt,                 1, floats,   arithmetic, moderate) \
  ROW(reciprocal,            1, floats,   arithmetic, moderate) \
  ROW(exp,                   1, floats,   arithmetic, heavy) \
  ROW(expm1,                 1, floats,   arithmetic, heavy) \
  ROW(log,                   1, floats,   arithmetic, heavy) \
  ROW(log1p,                 1, floats,   arithmetic, heavy) \
  ROW(log2,                  1, floats,   arithmetic, heavy) \
  ROW(log10,                 1, floats,   arithmetic, heavy) \
  ROW(sin,                   1, floats,   arithmetic, heavy) \
  ROW(cos,                   1, floats,   arithmetic, heavy) \
  ROW(tan,                   1, floats,   arithmetic, heavy) \
  ROW(asin,                  1, floats,   arithmetic, heavy) \
  ROW(acos,                  1, floats,   arithmetic, heavy) \
  ROW(atan,                  1, floats,   arithmetic, heavy) \
  ROW(sinh,                  1, floats,   arithmetic, heavy) \
  ROW(cosh,                  1, floats,   arithmetic, heavy) \
  ROW(tanh,                  1, floats,   arithmetic, heavy) \
  ROW(asinh,                 1, floats,   arithmetic, heavy) \
  ROW(acosh,                 1, floats,   arithmetic, heavy) \
  ROW(atanh,                 1, floats,   arithmetic, heavy) \
  ROW(erf,                   1, floats,   arithmetic, heavy) \
  ROW(floor,                 1, floats,   arithmetic, moderate) \
  ROW(ceil,                  1, floats,   arithmetic, moderate) \
  ROW(round,                 1, floats,   arithmetic, moderate) \
  ROW(sigmoid,               1, floats,   arithmetic, heavy) \
  ROW(log_sigmoid,           1, floats,   arithmetic, heavy) \
  ROW(softplus,              1, floats,   arithmetic, heavy) \
  ROW(elu,                   1, floats,   arithmetic, heavy) \
  ROW(gelu,                  1, floats,   arithmetic, heavy) \
  ROW(gelu_tanh,             1, floats,   arithmetic, heavy) \
  ROW(silu,                  1, floats,   arithmetic, heavy) \
  ROW(leaky_relu,            2, floats,   arithmetic, light) \
  ROW(divide,                2, floats,   arithmetic, moderate) \
  ROW(multiply_add,          3, floats,   arithmetic, moderate) \
  ROW(atan2,                 2, floats,   arithmetic, heavy) \
  ROW(hypot,                 2, floats,   arithmetic, heavy) \
  ROW(logaddexp,             2, floats,   arithmetic, heavy) \
  ROW(sigmoid_cross_entropy, 2, floats,   arithmetic, heavy) \
  ROW(lgamma,                1, floats,   arithmetic, heavy) \
  ROW(digamma,               1, floats,   arithmetic, heavy) \
  ROW(polygamma,             2, floats,   arithmetic, heavy) \
  ROW(erfc,                  1, floats,   arithmetic, heavy) \
  ROW(erfc_slope,            1, floats,   arithmetic, heavy) \
  ROW(erfinv,                1, floats,   arithmetic, heavy) \
  ROW(erfinv_slope,          1, floats,   arithmetic, heavy) \
  ROW(log_ndtr,              1, floats,   arithmetic, heavy) \
  ROW(log_ndtr_slope,        1, floats,   arithmetic, heavy) \
  ROW(normal_moment_ratio,   2, floats,   arithmetic, heavy) \
  ROW(xlogy,                 2, floats,   arithmetic, heavy) \
  ROW(chain,                 2, floats,   arithmetic, light) \
  ROW(chain_divide,          2, floats,   arithmetic, moderate) \
  ROW(chain_ratio,           3, floats,   arithmetic, light) \
  ROW(pow_grad,              3, floats,   arithmetic, heavy) \
  ROW(tanh_grad,             2, floats,   arithmetic, light) \
  ROW(sigmoid_grad,          2, floats,   arithmetic, light) \
  ROW(relu_grad,             2, floats,   arithmetic, light) \
  ROW(leaky_relu_grad,       3, floats,   arithmetic, light) \
  ROW(elu_grad,              2, floats,   arithmetic, heavy) \
  ROW(gelu_grad,             2, floats,   arithmetic, heavy) \
  ROW(gelu_tanh_grad,        2, floats,   arithmetic, heavy) \
  ROW(silu_grad,             2, floats,   arithmetic, heavy) \
  ROW(maximum_share,         2, floats,   arithmetic, moderate) \
  ROW(minimum_share,         2, floats,   arithmetic, moderate) \
  ROW(equal,                 2, anything, compares,   light) \
  ROW(not_equal,             2, anything, compares,   light) \
  ROW(less,                  2, anything, compares,   light) \
  ROW(less_equal,            2, anything, compares,   light) \
  ROW(where,                 3, anything, selects,    light)
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPE_ENUMERATOR(name, ...) name,
#define TAPE_TRAITS(name, arity, takes, kind, cost)                                   \
  ElementTraits{#name, arity, ElementTraits::Takes::takes, ElementTraits::Kind::kind, \
                ElementTraits::Cost::cost},
// NOLINTEND(bugprone-macro-parentheses)
enum class ElementOp : std::uint8_t { TAPE_ELEMENT_OPS(TAPE_ENUMERATOR) };
inline constexpr std::array element_table = {TAPE_ELEMENT_OPS(TAPE_TRAITS)};
#undef TAPE_TRAITS
#undef TAPE_ENUMERATOR
#undef TAPE_ELEMENT_OPS

constexpr ElementTraits traits_of(ElementOp op) { return element_table[static_cast<std::size_t>(op)]; }
constexpr bool takes_integers(ElementOp op) { return traits_of(op).takes != ElementTraits::Takes::floats; }
constexpr bool is_arithmetic(ElementOp op) { return traits_of(op).kind == ElementTraits::Kind::arithmetic; }
constexpr bool is_comparison(ElementOp op) { return traits_of(op).kind == ElementTraits::Kind::compares; }
// Whether its inputs and its result are all of one type. Those are the ops that the two functions below
// define.
constexpr bool keeps_type(ElementOp op) {
  return is_arithmetic(op) || traits_of(op).kind == ElementTraits::Kind::picks;
}

// Whether a fused kernel does it in registers, beside its neighbours, if it is on floats.
constexpr bool is_inlined(ElementOp op) {
  return keeps_type(op) && (traits_of(op).cost == ElementTraits::Cost::light || op == ElementOp::divide ||
                            op == ElementOp::chain_divide || op == ElementOp::sqrt);
}

template <ElementOp op, class T>
constexpr bool compare_elements(T a, T b) {
  if constexpr (op == ElementOp::equal) return a == b;
  if constexpr (op == ElementOp::not_equal) return a != b;
  if constexpr (op == ElementOp::less) return a < b;
  if constexpr (op == ElementOp::less_equal) return a <= b;
}

// These two propagate NaN from either side.
template <class V>
constexpr V larger(V a, V b) {
  return (a >= b) | (a != a) ? a : b;
}
template <class V>
constexpr V smaller(V a, V b) {
  return (a <= b) | (a != a) ? a : b;
}

template <class T>
struct Division {
  T quotient, remainder;
};

// Rounds the quotient down, so the remainder has the sign of b. As in NumPy, the two always agree.
template <std::integral T>
TAPE_ANY_DEVICE Division<T> floored_division(T a, T b) {
  if constexpr (std::unsigned_integral<T>) {
    return b == 0 ? Division<T>{} : Division<T>{static_cast<T>(a / b), static_cast<T>(a % b)};
  } else {
    // Ops refuse a divisor of 0. The lowest value over -1 would trap.
    if (b == 0 || b == -1) return {static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(a)), 0};
    const T quotient = a / b;
    const T rest = a - quotient * b;
    const T borrow = static_cast<T>(rest != 0) & static_cast<T>((rest ^ b) < 0);
    return {quotient - borrow, rest + (b & -borrow)};
  }
}

// Arithmetic wraps. A negative power truncates, as a cast of the exact result would.
template <ElementOp op, class T>
TAPE_ANY_DEVICE T integer_function(T a, [[maybe_unused]] T b, [[maybe_unused]] T c) {
  using enum ElementOp;
  using Unsigned = std::make_unsigned_t<decltype(+a)>;
  const auto x = static_cast<Unsigned>(a);
  const auto y = static_cast<Unsigned>(b);
  if constexpr (op == negative) return static_cast<T>(0 - x);
  if constexpr (op == abs) return a > 0 ? a : static_cast<T>(0 - x);
  if constexpr (op == sign) return static_cast<T>(a > 0 ? 1 : a == 0 ? 0 : -1);
  if constexpr (op == square) return static_cast<T>(x * x);
  if constexpr (op == relu) return larger(a, T{0});
  if constexpr (op == add) return static_cast<T>(x + y);
  if constexpr (op == subtract) return static_cast<T>(x - y);
  if constexpr (op == multiply) return static_cast<T>(x * y);
  if constexpr (op == floor_divide) return floored_division(a, b).quotient;
  if constexpr (op == mod) return floored_division(a, b).remainder;
  if constexpr (op == maximum) return larger(a, b);
  if constexpr (op == minimum) return smaller(a, b);
  if constexpr (op == clip) return smaller(larger(a, b), c);
  if constexpr (op == pow) {
    if (b != 0 && !(b > 0) && x + 1 != 0 && x != 1) return 0;
    Unsigned result = 1;
    for (Unsigned base = x, exponent = y; exponent != 0; exponent >>= 1U, base *= base) {
      if ((exponent & 1U) != 0) result *= base;
    }
    return static_cast<T>(result);
  }
}

constexpr ElementOp combining_op(Reduction reduction) {
  switch (reduction) {
    case Reduction::product: return ElementOp::multiply;
    case Reduction::maximum: return ElementOp::maximum;
    case Reduction::minimum: return ElementOp::minimum;
    case Reduction::norm: return ElementOp::hypot;
    default: return ElementOp::add;
  }
}

// One step of a scatter or a reduction.
template <ElementOp op, class T>
TAPE_ANY_DEVICE T combine_elements(T a, T b) {
  if constexpr (HalfType<T>) {
    return T::nearest(combine_elements<op>(a.widened(), b.widened()));
  } else if constexpr (std::integral<T>) {
    return integer_function<op>(a, b, b);
  } else if constexpr (op == ElementOp::add || op == ElementOp::subtract) {
    return op == ElementOp::add ? a + b : a - b;
  } else if constexpr (op == ElementOp::multiply) {
    return a * b;
  } else if constexpr (op == ElementOp::hypot) {
    return a != a || b != b ? a + b : std::hypot(a, b);
  } else {
    return op == ElementOp::maximum ? larger(a, b) : smaller(a, b);
  }
}

// 2 sqrt(2 / pi) (x + 0.044715 x^3).
inline constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double gelu_cubic = 0.044715 * gelu_linear;

// In special_functions.h, which only the files that evaluate heavy ops need to read.
template <class Math>
struct SpecialFunctions;

// `Math` gives the type (`Value`: an `Element`, or a SIMD vector of them) and the library functions. The code
// selects, and branches only on `Math::any`, so that it serves both. `Math::by_lane` maps any scalar
// function.
template <class Math>
struct FloatFunctions {
  using V = typename Math::Value;
  using T = typename Math::Element;
  using Special = SpecialFunctions<Math>;

  TAPE_ANY_DEVICE static V all(T value) { return value - V{}; }

  // smaller(larger(x, low), high), in the processor's own maximum and minimum.
  TAPE_ANY_DEVICE static V clip(V x, V low, V high) {
    const V raised = low > x ? low : x;
    return (low != low) | (high != high) ? low + high : high < raised ? high : raised;
  }

  // The product of a gradient and a local derivative: 0 if either is, even against inf or NaN.
  TAPE_ANY_DEVICE static V chain(V a, V b) { return (a != 0) & (b != 0) ? a * b : V{}; }
  TAPE_ANY_DEVICE static V chain_divide(V a, V b) {
    return (a == 0) | (Math::abs(b) == std::numeric_limits<T>::infinity()) ? V{} : a / b;
  }

  // Whether a value has overflowed, or has lost bits towards 0.
  TAPE_ANY_DEVICE static auto out_of_range(V x) {
    return (Math::abs(x) < std::numeric_limits<T>::min()) | (Math::abs(x) > std::numeric_limits<T>::max());
  }
  // a b / c. If the product is out of range, the factor that is to blame is divided first.
  TAPE_ANY_DEVICE static V chain_ratio(V a, V b, V c) {
    const V product = chain(a, b);
    const auto apart = out_of_range(product) & (a != 0) & (b != 0);
    if (!Math::any(apart)) return chain_divide(product, c) + 0;
    const auto a_first = (Math::abs(a) > Math::abs(b)) == (Math::abs(product) > 1);
    return chain(chain_divide(apart ? (a_first ? a : b) : product, c), apart ? (a_first ? b : a) : all(1));
  }
  // g e x^(e - 1). A power that is out of range is taken in two halves, with g between them.
  TAPE_ANY_DEVICE static V pow_grad(V g, V x, V e) {
    const V power = Math::pow(x, e - 1);
    const V slope = chain(e, power);
    const auto apart = (out_of_range(power) | out_of_range(slope)) & (x != 0) & (e != 0);
    if (!Math::any(apart)) return chain(g, slope);
    const V half = Math::pow(Math::abs(x), (e - 1) / 2);
    const V by_halves = chain(chain(chain(g, half), e), (power < 0) | (1 / power < 0) ? -half : half);
    return apart ? by_halves : chain(g, slope);
  }

  // As floored_division() does for integers.
  TAPE_ANY_DEVICE static auto borrows(V rest, V b) { return ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)); }
  TAPE_ANY_DEVICE static V mod(V a, V b) {
    const V rest = Math::fmod(a, b);
    return borrows(rest, b) ? rest + b : rest == 0 ? Math::with_sign_of(rest, b) : rest;
  }
  TAPE_ANY_DEVICE static V floor_divide(V a, V b) {
    const V rest = Math::fmod(a, b);
    const V nearly_whole = (a - rest) / b - (borrows(rest, b) ? all(1) : V{});
    const V below = Math::floor(nearly_whole);
    const V whole = nearly_whole - below > T(0.5) ? below + 1 : below;
    return b == 0 ? a / b : whole == 0 ? Math::with_sign_of(whole, a / b) : whole;
  }

  // Only exp of a negative number is taken, so nothing overflows and small results keep their precision.
  TAPE_ANY_DEVICE static V sigmoid(V x) {
    const V e = Math::exp(-Math::abs(x));
    return (x < 0 ? e : all(1)) / (1 + e);
  }
  TAPE_ANY_DEVICE static V softplus_excess(V x) { return Math::log1p(Math::exp(-Math::abs(x))); }
  TAPE_ANY_DEVICE static V relu(V x) { return x <= 0 ? V{} : x; }
  TAPE_ANY_DEVICE static V normal_cdf(V x) {
    return T(0.5) * Math::erfc(x * (-std::numbers::sqrt2_v<T> / 2));
  }
  TAPE_ANY_DEVICE static V normal_pdf(V x) {
    return Math::exp(T(-0.5) * x * x) * (std::numbers::inv_sqrtpi_v<T> / std::numbers::sqrt2_v<T>);
  }
  // gelu_tanh(x) is x times the sigmoid of this.
  TAPE_ANY_DEVICE static V gelu_logit(V x) { return x * (T(gelu_linear) + T(gelu_cubic) * x * x); }
  // The part of the gradient that goes to `a`. Ties are even, and NaN wins.
  template <class Mask>
  TAPE_ANY_DEVICE static V share(V a, V b, Mask a_wins, Mask b_wins) {
    return a_wins | (a != a) ? (b_wins | (b != b) ? all(T(0.5)) : all(1)) : V{};
  }

  template <ElementOp op>
  TAPE_ANY_DEVICE static V evaluate(V a, [[maybe_unused]] V b, [[maybe_unused]] V c) {
    using Op = ElementOp;
    if constexpr (op == Op::negative) return -a;
    if constexpr (op == Op::abs) return Math::abs(a);
    if constexpr (op == Op::sign) return a > 0 ? all(1) : a < 0 ? all(-1) : a;
    if constexpr (op == Op::square) return a * a;
    if constexpr (op == Op::relu) return relu(a);
    if constexpr (op == Op::add) return a + b;
    if constexpr (op == Op::subtract) return a - b;
    if constexpr (op == Op::multiply) return a * b;
    if constexpr (op == Op::pow) return Math::pow(a, b);
    if constexpr (op == Op::floor_divide) return floor_divide(a, b);
    if constexpr (op == Op::mod) return mod(a, b);
    if constexpr (op == Op::maximum) return larger(a, b);
    if constexpr (op == Op::minimum) return smaller(a, b);
    if constexpr (op == Op::clip) return clip(a, b, c);
    if constexpr (op == Op::sqrt) return Math::sqrt(a);
    if constexpr (op == Op::rsqrt) return 1 / Math::sqrt(a);
    if constexpr (op == Op::reciprocal) return 1 / a;
    if constexpr (op == Op::exp) return Math::exp(a);
    if constexpr (op == Op::expm1) return Math::expm1(a);
    if constexpr (op == Op::log) return Math::log(a);
    if constexpr (op == Op::log1p) return Math::log1p(a);
    if constexpr (op == Op::log2) return Math::log2(a);
    if constexpr (op == Op::log10) return Math::log10(a);
    if constexpr (op == Op::sin) return Math::sin(a);
    if constexpr (op == Op::cos) return Math::cos(a);
    if constexpr (op == Op::tan) return Math::tan(a);
    if constexpr (op == Op::asin) return Math::asin(a);
    if constexpr (op == Op::acos) return Math::acos(a);
    if constexpr (op == Op::atan) return Math::atan(a);
    if constexpr (op == Op::sinh) return Math::sinh(a);
    if constexpr (op == Op::cosh) return Math::cosh(a);
    if constexpr (op == Op::tanh) return Math::tanh(a);
    if constexpr (op == Op::asinh) return Math::asinh(a);
    if constexpr (op == Op::acosh) return Math::acosh(a);
    if constexpr (op == Op::atanh) return Math::atanh(a);
    if constexpr (op == Op::erf) return Math::erf(a);
    if constexpr (op == Op::floor) return Math::floor(a);
    if constexpr (op == Op::ceil) return Math::ceil(a);
    if constexpr (op == Op::round) return Math::round(a);
    if constexpr (op == Op::sigmoid) return sigmoid(a);
    if constexpr (op == Op::log_sigmoid) return -(relu(-a) + softplus_excess(a));
    if constexpr (op == Op::softplus) return relu(a) + softplus_excess(a);
    if constexpr (op == Op::elu) return a > 0 ? a : Math::expm1(a);
    if constexpr (op == Op::gelu) return chain(a, normal_cdf(a));
    if constexpr (op == Op::gelu_tanh) return chain(a, sigmoid(gelu_logit(a)));
    if constexpr (op == Op::silu) return chain(a, sigmoid(a));
    if constexpr (op == Op::leaky_relu) return a <= 0 ? chain(a, b) : a;
    if constexpr (op == Op::divide) return a / b;
    if constexpr (op == Op::multiply_add) return a * b + c;
    if constexpr (op == Op::atan2) return Math::atan2(a, b);
    if constexpr (op == Op::hypot) return Math::hypot(a, b);
    if constexpr (op == Op::logaddexp) return larger(a, b) + softplus_excess(a == b ? V{} : a - b);
    if constexpr (op == Op::sigmoid_cross_entropy)
      return chain(b, relu(-a)) + chain(1 - b, relu(a)) + softplus_excess(a);
    if constexpr (op == Op::lgamma) return Special::lgamma(a);
    if constexpr (op == Op::digamma) return Special::digamma(a);
    if constexpr (op == Op::polygamma) return Special::polygamma(a, b);
    if constexpr (op == Op::erfc) return Special::erfc(a);
    if constexpr (op == Op::erfc_slope) return Special::erfc_slope(a);
    if constexpr (op == Op::erfinv) return Special::erfinv(a);
    if constexpr (op == Op::erfinv_slope) return Special::erfinv_slope(a);
    if constexpr (op == Op::log_ndtr) return Special::log_ndtr(a);
    if constexpr (op == Op::log_ndtr_slope) return Special::log_ndtr_slope(a);
    if constexpr (op == Op::normal_moment_ratio) return Special::normal_moment_ratio(a, b);
    if constexpr (op == Op::xlogy) return (a == 0) & (b == b) ? V{} : a * Math::log(b);
    // In these, `a` is the gradient and `b` what the forward op saved.
    if constexpr (op == Op::chain) return chain(a, b);
    if constexpr (op == Op::chain_divide) return chain_divide(a, b);
    if constexpr (op == Op::chain_ratio) return chain_ratio(a, b, c);
    if constexpr (op == Op::pow_grad) return pow_grad(a, b, c);
    if constexpr (op == Op::tanh_grad) return chain(a, (1 - b) * (1 + b));
    if constexpr (op == Op::sigmoid_grad) return chain(a, b * (1 - b));
    if constexpr (op == Op::relu_grad) return b <= 0 ? V{} : a;
    if constexpr (op == Op::leaky_relu_grad) return b <= 0 ? chain(a, c) : a;
    if constexpr (op == Op::elu_grad) return b > 0 ? a : chain(a, Math::exp(b));
    if constexpr (op == Op::gelu_grad) return chain(a, normal_cdf(b) + chain(b, normal_pdf(b)));
    if constexpr (op == Op::gelu_tanh_grad) {
      const V s = sigmoid(gelu_logit(b));
      return chain(a, s + chain(b * (T(gelu_linear) + T(3 * gelu_cubic) * b * b), s * (1 - s)));
    }
    if constexpr (op == Op::silu_grad) {
      const V s = sigmoid(b);
      return chain(a, s + chain(b, s * (1 - s)));
    }
    if constexpr (op == Op::maximum_share) return share(a, b, a >= b, b >= a);
    if constexpr (op == Op::minimum_share) return share(a, b, a <= b, b <= a);
  }
};

}  // namespace tape::detail
