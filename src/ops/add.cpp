// Add, and the other arithmetic on two operands.
#include "ops/elementwise.h"

namespace tape {
namespace detail {
namespace {

struct Add : Elementwise<ElementOp::add> {
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& /*v*/) { return g; }
};

struct Subtract : Elementwise<ElementOp::subtract> {
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& /*v*/) {
    return input == 0 ? std::move(g) : -std::move(g);
  }
};

template <ElementOp kernel>
struct Product : Elementwise<kernel> {
  static constexpr Saves saves(InputMask needs) { return saves_other_factor(needs); }
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v);
};
struct Multiply : Product<ElementOp::multiply> {};
struct Chain : Product<ElementOp::chain> {};
template <ElementOp kernel>
Tensor Product<kernel>::times_partial(std::size_t input, Tensor g, const SavedValues& v) {
  return apply(Chain{}, std::move(g), v.input(1 - input));
}

template <ElementOp kernel>
struct Quotient : Elementwise<kernel> {
  static constexpr Saves saves(InputMask needs) {
    return {.inputs = input_bit(1), .output = has_input(needs, 1)};
  }
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    if (input == 0) return chain_divide(std::move(g), v.input(1));
    return -chain_ratio(std::move(g), v.output(), v.input(1));
  }
};
struct Divide : Quotient<ElementOp::divide> {};
struct ChainDivide : Quotient<ElementOp::chain_divide> {};

// a b / c.
struct ChainRatio : Elementwise<ElementOp::chain_ratio> {
  static constexpr Saves saves(InputMask needs) {
    return {.inputs = saves_other_factor(needs).inputs | input_bit(2), .output = has_input(needs, 2)};
  }
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    if (input == 2) return -chain_ratio(std::move(g), v.output(), v.input(2));
    return chain_ratio(std::move(g), v.input(1 - input), v.input(2));
  }
};

Tensor pow_by_exponent(Tensor g, const Tensor& base, const Tensor& exponent, const Tensor& power) {
  const Tensor flat = logical_and(equal(base, 0), exponent >= 0);
  const Tensor logarithm = log(where(flat, 1, base));
  // A constant takes the logarithm's size to the end, so that it cannot overflow the power before g joins.
  const Tensor size = clip(abs(stop_gradient(logarithm)), 1, 1024);
  return chain(chain(std::move(g), chain(power, logarithm / size)), size);
}

// factor exponent base^(exponent - 1).
struct PowGrad : Elementwise<ElementOp::pow_grad> {
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    if (input == 0) return apply(PowGrad{}, std::move(g), v.input(1), v.input(2));
    return in_compute_dtype(input == 1 ? by_base : by_exponent, std::move(g), v.input(0), v.input(1),
                            v.input(2));
  }
  static Tensor by_base(Tensor g, const Tensor& factor, const Tensor& base, const Tensor& exponent) {
    return apply(PowGrad{}, chain(chain(std::move(g), factor), exponent), base, exponent - 1);
  }
  static Tensor by_exponent(Tensor g, const Tensor& factor, const Tensor& base, const Tensor& exponent) {
    const Tensor weight = chain(std::move(g), factor);
    const Tensor lowered = exponent - 1;
    const Tensor power = pow(base, lowered);
    return chain(weight, power) + pow_by_exponent(chain(weight, exponent), base, lowered, power);
  }
};

// Neither partial divides by the base, so both are right at 0, at every order.
struct Pow : Elementwise<ElementOp::pow> {
  static constexpr Saves saves(InputMask needs) {
    return {.inputs = every_input, .output = has_input(needs, 1)};
  }
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    if (input == 0) return apply(PowGrad{}, std::move(g), v.input(0), v.input(1));
    return in_compute_dtype(pow_by_exponent, std::move(g), v.input(0), v.input(1), v.output());
  }
};

struct Atan2 : Elementwise<ElementOp::atan2> {
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    if (input == 0) return in_compute_dtype(by_y, std::move(g), v.input(0), v.input(1));
    return -in_compute_dtype(by_y, std::move(g), v.input(1), v.input(0));
  }
  // x / (x^2 + y^2), scaled by a constant so that the squares neither overflow nor vanish.
  static Tensor by_y(Tensor g, const Tensor& y, const Tensor& x) {
    const Tensor scale = stop_gradient(maximum(abs(y), abs(x)));
    const Tensor run = chain_divide(x, scale);
    const Tensor squares = square(run) + square(chain_divide(y, scale));
    return chain_ratio(std::move(g), chain_divide(run, squares), scale);
  }
};

Tensor& assign_result(OpRef op, Tensor& x, Operand& y) {
  Operand old(std::move(x), Access::where(y));
  return x = call_elementwise(op, old, y);  // NOLINT(bugprone-use-after-move)
}

}  // namespace

Tensor add_terms(Tensor&& a, Tensor&& b) { return apply(Add{}, std::move(a), std::move(b)); }
Tensor chain(Operand derivative, Operand factor) { return call_in_rule(Chain{}, derivative, factor); }
Tensor chain_divide(Operand derivative, Operand divisor) {
  return call_in_rule(ChainDivide{}, derivative, divisor);
}
Tensor chain_ratio(Tensor derivative, const Tensor& factor, const Tensor& divisor) {
  return apply(ChainRatio{}, std::move(derivative), factor, divisor);
}

}  // namespace detail

Tensor add(Operand a, Operand b) { return detail::call_elementwise(detail::Add{}, a, b); }
Tensor subtract(Operand a, Operand b) { return detail::call_elementwise(detail::Subtract{}, a, b); }
Tensor multiply(Operand a, Operand b) { return detail::call_elementwise(detail::Multiply{}, a, b); }
Tensor divide(Operand a, Operand b) { return detail::call_elementwise(detail::Divide{}, a, b); }
Tensor pow(Operand base, Operand exponent) { return detail::call_elementwise(detail::Pow{}, base, exponent); }
Tensor atan2(Operand y, Operand x) { return detail::call_elementwise(detail::Atan2{}, y, x); }

Tensor operator+(Operand a, Operand b) { return detail::call_elementwise(detail::Add{}, a, b); }
Tensor operator-(Operand a, Operand b) { return detail::call_elementwise(detail::Subtract{}, a, b); }
Tensor operator*(Operand a, Operand b) { return detail::call_elementwise(detail::Multiply{}, a, b); }
Tensor operator/(Operand a, Operand b) { return detail::call_elementwise(detail::Divide{}, a, b); }

Tensor& operator+=(Tensor& x, Operand y) { return detail::assign_result(detail::Add{}, x, y); }
Tensor& operator-=(Tensor& x, Operand y) { return detail::assign_result(detail::Subtract{}, x, y); }
Tensor& operator*=(Tensor& x, Operand y) { return detail::assign_result(detail::Multiply{}, x, y); }
Tensor& operator/=(Tensor& x, Operand y) { return detail::assign_result(detail::Divide{}, x, y); }

Tensor add_n(const Operands& terms) {
  using namespace detail;
  const Call call("add_n", terms);
  const std::span<const Tensor> list = Access::tensors(terms);
  if (list.empty()) fail("needs at least one tensor");
  require_number(list[0].dtype());
  for (const Tensor& term : list) {
    require_same_dtype(spec_of(list[0]), spec_of(term));
    require_same_shape(list[0].shape(), term.shape());
  }
  if (list.size() == 1) return identity(list[0]);
  Tensor total = widened(list[0]);
  for (const Tensor& term : list.subspan(1)) total += widened(term);
  return call.result(narrowed(std::move(total), list[0].dtype()));
}

}  // namespace tape
