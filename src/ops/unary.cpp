// The mathematical functions of one operand.
#include <numbers>

#include "ops/elementwise.h"

namespace tape {
namespace detail {
namespace {

// sqrt(1 - x^2), without cancellation near 1.
Tensor other_leg(const Tensor& x) { return sqrt((1 - x) * (1 + x)); }

enum class SlopeFrom : std::uint8_t { input, output };

// `Self::times_slope` multiplies by the derivative, given the one value that is saved.
template <class Self, ElementOp kernel, SlopeFrom from = SlopeFrom::input>
struct Unary : Elementwise<kernel> {
  static constexpr Saves saves = from == SlopeFrom::output ? saves_output : saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return in_compute_dtype(Self::times_slope, std::move(g),
                            from == SlopeFrom::output ? v.output() : v.input(0));
  }
};

struct Negative : Elementwise<ElementOp::negative> {
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& /*v*/) {
    return -std::move(g);
  }
};

struct Abs : Unary<Abs, ElementOp::abs> {
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain(std::move(g), sign(x)); }
};

struct Square : Unary<Square, ElementOp::square> {
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain(std::move(g), x) * 2; }
};

struct Sqrt : Unary<Sqrt, ElementOp::sqrt, SlopeFrom::output> {
  static Tensor times_slope(Tensor g, const Tensor& y) { return chain_divide(std::move(g), y + y); }
};

struct Rsqrt : Unary<Rsqrt, ElementOp::rsqrt, SlopeFrom::output> {
  static Tensor times_slope(Tensor g, const Tensor& y) {
    // One factor at a time, because the cube may be out of range where the result is not.
    return chain(chain(chain(std::move(g), y), y), -0.5 * y);
  }
};

struct Reciprocal : Unary<Reciprocal, ElementOp::reciprocal, SlopeFrom::output> {
  static Tensor times_slope(Tensor g, const Tensor& y) { return chain(chain(std::move(g), y), -y); }
};

struct Exp : Unary<Exp, ElementOp::exp, SlopeFrom::output> {
  static Tensor times_slope(Tensor g, const Tensor& y) { return chain(std::move(g), y); }
};

struct Expm1 : Unary<Expm1, ElementOp::expm1> {
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain(std::move(g), exp(x)); }
};

struct Log : Unary<Log, ElementOp::log> {
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain_divide(std::move(g), x); }
};

struct Log1p : Unary<Log1p, ElementOp::log1p> {
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain_divide(std::move(g), 1 + x); }
};

struct Log2 : Unary<Log2, ElementOp::log2> {
  static Tensor times_slope(Tensor g, const Tensor& x) {
    return chain_divide(std::move(g), x) * std::numbers::log2e;
  }
};

struct Log10 : Unary<Log10, ElementOp::log10> {
  static Tensor times_slope(Tensor g, const Tensor& x) {
    return chain_divide(std::move(g) * std::numbers::log10e, x);
  }
};

struct Sin : Unary<Sin, ElementOp::sin> {
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain(std::move(g), cos(x)); }
};

struct Cos : Unary<Cos, ElementOp::cos> {
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain(std::move(g), -sin(x)); }
};

struct Tan : Unary<Tan, ElementOp::tan, SlopeFrom::output> {
  static Tensor times_slope(Tensor g, const Tensor& y) { return chain(std::move(g), 1 + square(y)); }
};

struct Asin : Unary<Asin, ElementOp::asin> {
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain_divide(std::move(g), other_leg(x)); }
};

struct Acos : Unary<Acos, ElementOp::acos> {
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain_divide(std::move(g), -other_leg(x)); }
};

struct Atan : Unary<Atan, ElementOp::atan> {
  static Tensor times_slope(Tensor g, const Tensor& x) {
    // Scaled by a constant, so that the square cannot overflow.
    const Tensor scale = maximum(abs(stop_gradient(x)), 1);
    return chain_divide(chain_divide(std::move(g), scale), 1 / scale + chain_ratio(x, x, scale));
  }
};

struct Sinh : Unary<Sinh, ElementOp::sinh> {
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain(std::move(g), cosh(x)); }
};

struct Cosh : Unary<Cosh, ElementOp::cosh> {
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain(std::move(g), sinh(x)); }
};

struct Asinh : Unary<Asinh, ElementOp::asinh> {
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain_divide(std::move(g), hypot(x, 1)); }
};

struct Acosh : Unary<Acosh, ElementOp::acosh> {
  static Tensor times_slope(Tensor g, const Tensor& x) {
    return chain_divide(std::move(g), sqrt(x - 1) * sqrt(x + 1));
  }
};

struct Atanh : Unary<Atanh, ElementOp::atanh> {
  static Tensor times_slope(Tensor g, const Tensor& x) {
    return chain_divide(std::move(g), (1 - x) * (1 + x));
  }
};

struct Erf : Unary<Erf, ElementOp::erf> {
  static Tensor times_slope(Tensor g, const Tensor& x) {
    return chain(std::move(g), 2 * std::numbers::inv_sqrtpi * exp(-square(x)));
  }
};

struct Sign : Stepped<ElementOp::sign> {};
struct Floor : Stepped<ElementOp::floor> {};
struct Ceil : Stepped<ElementOp::ceil> {};
struct Round : Stepped<ElementOp::round> {};

// Integers are whole already.
Tensor call_rounding(OpRef op, Operand& x) {
  const Call call(op.type->name, x);
  require_number(tensor_of(x).dtype());
  return is_float(tensor_of(x).dtype()) ? apply(op, std::move(x)) : identity(std::move(x));
}

}  // namespace
}  // namespace detail

Tensor negative(Operand x) { return detail::call_elementwise(detail::Negative{}, x); }
Tensor abs(Operand x) { return detail::call_elementwise(detail::Abs{}, x); }
Tensor square(Operand x) { return detail::call_elementwise(detail::Square{}, x); }
Tensor sqrt(Operand x) { return detail::call_elementwise(detail::Sqrt{}, x); }
Tensor rsqrt(Operand x) { return detail::call_elementwise(detail::Rsqrt{}, x); }
Tensor reciprocal(Operand x) { return detail::call_elementwise(detail::Reciprocal{}, x); }
Tensor exp(Operand x) { return detail::call_elementwise(detail::Exp{}, x); }
Tensor expm1(Operand x) { return detail::call_elementwise(detail::Expm1{}, x); }
Tensor log(Operand x) { return detail::call_elementwise(detail::Log{}, x); }
Tensor log1p(Operand x) { return detail::call_elementwise(detail::Log1p{}, x); }
Tensor sin(Operand x) { return detail::call_elementwise(detail::Sin{}, x); }
Tensor cos(Operand x) { return detail::call_elementwise(detail::Cos{}, x); }
Tensor tan(Operand x) { return detail::call_elementwise(detail::Tan{}, x); }
Tensor asin(Operand x) { return detail::call_elementwise(detail::Asin{}, x); }
Tensor acos(Operand x) { return detail::call_elementwise(detail::Acos{}, x); }
Tensor atan(Operand x) { return detail::call_elementwise(detail::Atan{}, x); }
Tensor sinh(Operand x) { return detail::call_elementwise(detail::Sinh{}, x); }
Tensor cosh(Operand x) { return detail::call_elementwise(detail::Cosh{}, x); }
Tensor log2(Operand x) { return detail::call_elementwise(detail::Log2{}, x); }
Tensor log10(Operand x) { return detail::call_elementwise(detail::Log10{}, x); }
Tensor asinh(Operand x) { return detail::call_elementwise(detail::Asinh{}, x); }
Tensor acosh(Operand x) { return detail::call_elementwise(detail::Acosh{}, x); }
Tensor atanh(Operand x) { return detail::call_elementwise(detail::Atanh{}, x); }
Tensor erf(Operand x) { return detail::call_elementwise(detail::Erf{}, x); }
Tensor sign(Operand x) { return detail::call_elementwise(detail::Sign{}, x); }
Tensor floor(Operand x) { return detail::call_rounding(detail::Floor{}, x); }
Tensor ceil(Operand x) { return detail::call_rounding(detail::Ceil{}, x); }
Tensor round(Operand x) { return detail::call_rounding(detail::Round{}, x); }
Tensor operator-(Operand x) { return detail::call_elementwise(detail::Negative{}, x); }

}  // namespace tape
