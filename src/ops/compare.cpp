// Ops with boolean results.
#include <limits>

#include "ops/elementwise.h"

namespace tape {
namespace detail {
namespace {

template <ElementOp kernel>
struct Predicate : Elementwise<kernel> {
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
};

template <ElementOp kernel>
Tensor compare(const char* name, Operand& a, Operand& b, bool mirrored = false) {
  const Call call(name, a, b);
  match_numbers({&a, &b});
  return apply(Predicate<kernel>{}, std::move(mirrored ? b : a), std::move(mirrored ? a : b));
}

Tensor combine_booleans(const char* name, Tensor (*combine)(Operand, Operand), Operand& a, Operand& b) {
  const Call call(name, a, b);
  const Device device = device_among({&a, &b});
  for (Operand* x : {&a, &b}) require_boolean(tensor_or(*x, DType::boolean, device).dtype());
  return combine(std::move(a), std::move(b));
}

}  // namespace
}  // namespace detail

Tensor equal(Operand a, Operand b) { return detail::compare<detail::ElementOp::equal>("equal", a, b); }
Tensor not_equal(Operand a, Operand b) {
  return detail::compare<detail::ElementOp::not_equal>("not_equal", a, b);
}
Tensor less(Operand a, Operand b) { return detail::compare<detail::ElementOp::less>("less", a, b); }
Tensor less_equal(Operand a, Operand b) {
  return detail::compare<detail::ElementOp::less_equal>("less_equal", a, b);
}
Tensor greater(Operand a, Operand b) {
  return detail::compare<detail::ElementOp::less>("greater", a, b, true);
}
Tensor greater_equal(Operand a, Operand b) {
  return detail::compare<detail::ElementOp::less_equal>("greater_equal", a, b, true);
}

Tensor operator==(Operand a, Operand b) { return equal(std::move(a), std::move(b)); }
Tensor operator!=(Operand a, Operand b) { return not_equal(std::move(a), std::move(b)); }
Tensor operator<(Operand a, Operand b) { return less(std::move(a), std::move(b)); }
Tensor operator<=(Operand a, Operand b) { return less_equal(std::move(a), std::move(b)); }
Tensor operator>(Operand a, Operand b) { return greater(std::move(a), std::move(b)); }
Tensor operator>=(Operand a, Operand b) { return greater_equal(std::move(a), std::move(b)); }

Tensor logical_and(Operand a, Operand b) { return detail::combine_booleans("logical_and", minimum, a, b); }
Tensor logical_or(Operand a, Operand b) { return detail::combine_booleans("logical_or", maximum, a, b); }

Tensor logical_not(Operand x) {
  Operand no = false;
  return detail::combine_booleans("logical_not", equal, x, no);
}

Tensor operator&(Operand a, Operand b) { return logical_and(std::move(a), std::move(b)); }
Tensor operator|(Operand a, Operand b) { return logical_or(std::move(a), std::move(b)); }
Tensor operator!(Operand x) { return logical_not(std::move(x)); }

Tensor is_nan(Operand x) {
  const detail::Call call("is_nan", x);
  return not_equal(x, x);
}

Tensor is_finite(Operand x) {
  const detail::Call call("is_finite", x);
  if (!detail::is_float(detail::tensor_of(x).dtype())) return equal(x, x);
  return abs(stop_gradient(x)) < std::numeric_limits<double>::infinity();
}

}  // namespace tape
