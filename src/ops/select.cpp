// Ops that pick each element from one of their operands.
#include "ops/elementwise.h"

namespace tape {
namespace detail {
namespace {

struct Where : Elementwise<ElementOp::where> {
  static constexpr Saves saves{.inputs = input_bit(0)};
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    return input == 1 ? where(v.input(0), std::move(g), 0) : where(v.input(0), 0, std::move(g));
  }
};

// 1, 1/2 or 0: the first operand's part in a maximum or minimum.
template <ElementOp kernel>
struct Share : Elementwise<kernel> {
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
};

template <ElementOp kernel, ElementOp share>
struct Extreme : Elementwise<kernel> {
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    return chain(std::move(g), apply(Share<share>{}, v.input(input), v.input(1 - input)));
  }
};
struct Maximum : Extreme<ElementOp::maximum, ElementOp::maximum_share> {};
struct Minimum : Extreme<ElementOp::minimum, ElementOp::minimum_share> {};

// At a bound the gradient goes to x. If the bounds cross, the upper one wins.
struct Clip : Elementwise<ElementOp::clip> {
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    const Tensor above = logical_or(v.input(0) > v.input(2), v.input(1) > v.input(2));
    if (input == 2) return where(above, std::move(g), 0);
    const Tensor below = v.input(0) < v.input(1);
    return where(logical_or(above, input == 0 ? below : logical_not(below)), 0, std::move(g));
  }
};

Tensor triangle(const char* name, bool upper, Operand& x, std::int64_t diagonal) {
  const Call call(name, x);
  const Tensor& matrices = tensor_of(x);
  if (matrices.rank() < 2) fail("needs matrices, but got shape {}", matrices.shape());
  if (matrices.size() == 0) return identity(std::move(x));
  const Tensor columns = counting(matrices.dim(-1), matrices.device());
  const Tensor edge = expand_dims(counting(matrices.dim(-2), matrices.device()), 1) +
                      std::clamp(diagonal, -matrices.dim(-2), matrices.dim(-1));
  return where(upper ? columns >= edge : columns <= edge, std::move(x), 0);
}

}  // namespace

Tensor extreme_mask(const Tensor& x, const Tensor& extreme) {
  return cast(logical_or(equal(x, extreme), is_nan(x)), compute_dtype(x.dtype()));
}

}  // namespace detail

Tensor maximum(Operand a, Operand b) { return detail::call_elementwise(detail::Maximum{}, a, b); }
Tensor minimum(Operand a, Operand b) { return detail::call_elementwise(detail::Minimum{}, a, b); }

Tensor where(Operand condition, Operand if_true, Operand if_false) {
  using namespace detail;
  const Call call(Where::name, condition, if_true, if_false);
  const Device device = device_among({&condition, &if_true, &if_false});
  tensor_or(condition, DType::boolean, device);
  match_numbers({&if_true, &if_false});
  for (Operand* branch : {&if_true, &if_false}) tensor_or(*branch, DType::float32, device);
  return apply(Where{}, std::move(condition), std::move(if_true), std::move(if_false));
}

Tensor tril(Operand x, detail::Integer diagonal) { return detail::triangle("tril", false, x, diagonal); }
Tensor triu(Operand x, detail::Integer diagonal) { return detail::triangle("triu", true, x, diagonal); }

Tensor clip(Operand x, Operand low, Operand high) {
  using namespace detail;
  const Call call(Clip::name, x, low, high);
  match_numbers({&x, &low, &high});
  return apply(Clip{}, std::move(x), std::move(low), std::move(high));
}

}  // namespace tape
