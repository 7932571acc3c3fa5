// The functions of two operands that have no operator.
#include "ops/elementwise.h"

namespace tape {
namespace detail {
namespace {

struct FloorDivide : Stepped<ElementOp::floor_divide> {};

struct Mod : Elementwise<ElementOp::mod> {
  static constexpr Saves saves(InputMask needs) { return {has_input(needs, 1) ? every_input : 0}; }
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    return input == 0 ? std::move(g) : in_compute_dtype(by_divisor, std::move(g), v.input(0), v.input(1));
  }
  static Tensor by_divisor(Tensor g, const Tensor& a, const Tensor& b) {
    return -chain(std::move(g), apply(FloorDivide{}, a, b));
  }
};

// As for norm, dividing by infinity where the result is 0 makes every derivative 0 there.
struct Hypot : Elementwise<ElementOp::hypot> {
  static constexpr Saves saves = {.inputs = every_input, .output = true};
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    if (!is_half(g.dtype())) return by_leg(std::move(g), v.input(input), v.output());
    // The saved result may have overflowed 16 bits.
    const auto anew = [](Tensor wide, const Tensor& a, const Tensor& b) {
      return by_leg(std::move(wide), a, apply(Hypot{}, a, b));
    };
    return in_compute_dtype(anew, std::move(g), v.input(input), v.input(1 - input));
  }
  static Tensor by_leg(Tensor g, const Tensor& leg, const Tensor& length) {
    return chain_ratio(std::move(g), leg, where(length == 0, unbounded, length));
  }
};

struct LogAddExp : Elementwise<ElementOp::logaddexp> {
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    return in_compute_dtype(by_first, std::move(g), v.input(input), v.input(1 - input));
  }
  // Two of -inf have no gradient, as in logsumexp, and two of +inf share it.
  static Tensor by_first(Tensor g, const Tensor& a, const Tensor& b) {
    const Tensor lead = where((a == b) & !is_finite(a), minimum(stop_gradient(a), 0), a - b);
    return chain(std::move(g), sigmoid(lead));
  }
};

Tensor call_division(OpRef op, Operand& a, Operand& b) {
  const Call call(op.type->name, a, b);
  const Operand& typed = Access::is_number(a) ? b : a;
  if (Access::is_number(typed) || is_float(Access::tensor(typed).dtype()))
    return call.result(call_elementwise(op, a, b));
  constexpr const char* complaint = "an integer is divided by 0";
  const bool by_number = Access::is_number(b);
  if (by_number && Access::number(b).real == 0) fail("{}", complaint);
  match_numbers({&a, &b});
  const Tensor& divisor = tensor_of(b);
  require_same_dtype(spec_of(tensor_of(a)), spec_of(divisor));
  require_number(divisor.dtype());
  return apply(op, std::move(a), by_number ? divisor : checked(divisor, divisor != 0, complaint));
}

}  // namespace
}  // namespace detail

Tensor floor_divide(Operand a, Operand b) { return detail::call_division(detail::FloorDivide{}, a, b); }
Tensor mod(Operand a, Operand b) { return detail::call_division(detail::Mod{}, a, b); }
Tensor hypot(Operand a, Operand b) { return detail::call_elementwise(detail::Hypot{}, a, b); }
Tensor logaddexp(Operand a, Operand b) { return detail::call_elementwise(detail::LogAddExp{}, a, b); }

}  // namespace tape
