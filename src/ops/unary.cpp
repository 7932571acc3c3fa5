// The mathematical functions of one operand.
#include <numbers>

#include "ops/elementwise.h"

namespace tape {
namespace detail {
namespace {

// sqrt(1 - x^2), without cancellation near 1.
Tensor other_leg(const Tensor& x) { return sqrt((1 - x) * (1 + x)); }

struct Negative : Elementwise<ElementOp::negative> {
  static constexpr const char* name = "negative";
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& /*v*/) {
    return -std::move(g);
  }
};

struct Abs : Elementwise<ElementOp::abs> {
  static constexpr const char* name = "abs";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain(std::move(g), sign(v.input(0)));
  }
};

struct Square : Elementwise<ElementOp::square> {
  static constexpr const char* name = "square";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain(std::move(g), v.input(0) + v.input(0));
  }
};

struct Sqrt : Elementwise<ElementOp::sqrt> {
  static constexpr const char* name = "sqrt";
  static constexpr Saves saves = saves_output;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain_divide(std::move(g), v.output() + v.output());
  }
};

struct Rsqrt : Elementwise<ElementOp::rsqrt> {
  static constexpr const char* name = "rsqrt";
  static constexpr Saves saves = saves_output;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain(std::move(g), -0.5 * v.output() * square(v.output()));
  }
};

struct Reciprocal : Elementwise<ElementOp::reciprocal> {
  static constexpr const char* name = "reciprocal";
  static constexpr Saves saves = saves_output;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain(chain(std::move(g), v.output()), -v.output());
  }
};

struct Exp : Elementwise<ElementOp::exp> {
  static constexpr const char* name = "exp";
  static constexpr Saves saves = saves_output;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain(std::move(g), v.output());
  }
};

struct Expm1 : Elementwise<ElementOp::expm1> {
  static constexpr const char* name = "expm1";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain(std::move(g), exp(v.input(0)));
  }
};

struct Log : Elementwise<ElementOp::log> {
  static constexpr const char* name = "log";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain_divide(std::move(g), v.input(0));
  }
};

struct Log1p : Elementwise<ElementOp::log1p> {
  static constexpr const char* name = "log1p";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain_divide(std::move(g), 1 + v.input(0));
  }
};

struct Sin : Elementwise<ElementOp::sin> {
  static constexpr const char* name = "sin";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain(std::move(g), cos(v.input(0)));
  }
};

struct Cos : Elementwise<ElementOp::cos> {
  static constexpr const char* name = "cos";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain(std::move(g), -sin(v.input(0)));
  }
};

struct Tan : Elementwise<ElementOp::tan> {
  static constexpr const char* name = "tan";
  static constexpr Saves saves = saves_output;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain(std::move(g), 1 + square(v.output()));
  }
};

struct Asin : Elementwise<ElementOp::asin> {
  static constexpr const char* name = "asin";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain_divide(std::move(g), other_leg(v.input(0)));
  }
};

struct Acos : Elementwise<ElementOp::acos> {
  static constexpr const char* name = "acos";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain_divide(std::move(g), -other_leg(v.input(0)));
  }
};

struct Atan : Elementwise<ElementOp::atan> {
  static constexpr const char* name = "atan";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain_divide(std::move(g), 1 + square(v.input(0)));
  }
};

struct Sinh : Elementwise<ElementOp::sinh> {
  static constexpr const char* name = "sinh";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain(std::move(g), cosh(v.input(0)));
  }
};

struct Cosh : Elementwise<ElementOp::cosh> {
  static constexpr const char* name = "cosh";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain(std::move(g), sinh(v.input(0)));
  }
};

struct Erf : Elementwise<ElementOp::erf> {
  static constexpr const char* name = "erf";
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return chain(std::move(g), 2 * std::numbers::inv_sqrtpi * exp(-square(v.input(0))));
  }
};

// Flat between its steps, so the derivative is 0.
template <ElementOp kernel>
struct Stepped : Elementwise<kernel> {
  static Tensor times_partial(std::size_t /*input*/, const Tensor& /*g*/, const SavedValues& /*v*/) {
    return {};
  }
};
struct Sign : Stepped<ElementOp::sign> {
  static constexpr const char* name = "sign";
};
struct Floor : Stepped<ElementOp::floor> {
  static constexpr const char* name = "floor";
};
struct Ceil : Stepped<ElementOp::ceil> {
  static constexpr const char* name = "ceil";
};
struct Round : Stepped<ElementOp::round> {
  static constexpr const char* name = "round";
};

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
Tensor erf(Operand x) { return detail::call_elementwise(detail::Erf{}, x); }
Tensor sign(Operand x) { return detail::call_elementwise(detail::Sign{}, x); }
Tensor floor(Operand x) { return detail::call_rounding(detail::Floor{}, x); }
Tensor ceil(Operand x) { return detail::call_rounding(detail::Ceil{}, x); }
Tensor round(Operand x) { return detail::call_rounding(detail::Round{}, x); }
Tensor operator-(Operand x) { return detail::call_elementwise(detail::Negative{}, x); }

}  // namespace tape
