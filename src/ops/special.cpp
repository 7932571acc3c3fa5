// The special functions. Where a formula for a slope would lose precision in a tail, the slope is an op too.
#include "tape/special.h"

#include "ops/elementwise.h"

namespace tape {
namespace detail {
namespace {

// The kernel's work grows with the order. It goes on to 1900, which leaves room for derivatives.
constexpr std::int64_t highest_polygamma_order = 1000;

// The second input of an op that stands for a family of functions. It is a constant.
Tensor order_beside(const Tensor& x, std::int64_t order) {
  return scalar(static_cast<double>(order), compute_dtype(x.dtype()), x.device());
}

// `Self::slope` is the derivative, given the input.
template <class Self, ElementOp kernel>
struct WithSlope : Elementwise<kernel> {
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return in_compute_dtype(times_slope, std::move(g), v.input(0));
  }
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain(std::move(g), Self::slope(x)); }
};

// The same for a member of a family.
template <class Self, ElementOp kernel>
struct WithOrder : Elementwise<kernel> {
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return in_compute_dtype(times_slope, std::move(g), v.input(0), v.input(1));
  }
  static Tensor times_slope(Tensor g, const Tensor& x, const Tensor& order) {
    return chain(std::move(g), Self::slope(x, order));
  }
};

// Of order 1 or more.
struct Polygamma : WithOrder<Polygamma, ElementOp::polygamma> {
  static Tensor slope(const Tensor& x, const Tensor& order) { return apply(Polygamma{}, x, order + 1); }
};
struct Digamma : WithSlope<Digamma, ElementOp::digamma> {
  static Tensor slope(const Tensor& x) { return apply(Polygamma{}, x, order_beside(x, 1)); }
};
struct Lgamma : WithSlope<Lgamma, ElementOp::lgamma> {
  static Tensor slope(const Tensor& x) { return apply(Digamma{}, x); }
};

struct ErfcSlope : WithSlope<ErfcSlope, ElementOp::erfc_slope> {
  static Tensor slope(const Tensor& x) { return -2 * chain(apply(ErfcSlope{}, x), x); }
};
struct Erfc : WithSlope<Erfc, ElementOp::erfc> {
  static Tensor slope(const Tensor& x) { return apply(ErfcSlope{}, x); }
};

struct ErfinvSlope : WithSlope<ErfinvSlope, ElementOp::erfinv_slope> {
  static Tensor slope(const Tensor& x);
};
struct Erfinv : WithSlope<Erfinv, ElementOp::erfinv> {
  static Tensor slope(const Tensor& x) { return apply(ErfinvSlope{}, x); }
};
Tensor ErfinvSlope::slope(const Tensor& x) {
  return 2 * apply(Erfinv{}, x) * square(apply(ErfinvSlope{}, x));
}

// c(k) = E[s^k] / E[s^(k - 1)], where s is normal about x and cut off below 0. The family is closed under
// differentiation, and far to the left, where c(k) is about -k / x, its differences do not cancel.
struct NormalMomentRatio : WithOrder<NormalMomentRatio, ElementOp::normal_moment_ratio> {
  static Tensor slope(const Tensor& x, const Tensor& order) {
    return slope_at(x, order, apply(NormalMomentRatio{}, x, order));
  }
  static Tensor slope_at(const Tensor& x, const Tensor& order, const Tensor& ratio) {
    return chain(ratio, apply(NormalMomentRatio{}, x, order + 1) - ratio);
  }
};

// r = c(1) - x, so r' is both c(1)' - 1 and -r c(1). Each form's derivatives cancel on the other's side of 0.
struct LogNdtrSlope : WithSlope<LogNdtrSlope, ElementOp::log_ndtr_slope> {
  static Tensor slope(const Tensor& x) {
    const Tensor first = order_beside(x, 1);
    const Tensor mean = apply(NormalMomentRatio{}, x, first);
    return where(x < 0, NormalMomentRatio::slope_at(x, first, mean) - 1,
                 -chain(apply(LogNdtrSlope{}, x), mean));
  }
};
struct LogNdtr : WithSlope<LogNdtr, ElementOp::log_ndtr> {
  static Tensor slope(const Tensor& x) { return apply(LogNdtrSlope{}, x); }
};

struct Xlogy : Elementwise<ElementOp::xlogy> {
  static constexpr Saves saves(InputMask needs) { return {has_input(needs, 1) ? every_input : input_bit(1)}; }
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    return input == 0 ? in_compute_dtype(by_x, std::move(g), v.input(1))
                      : in_compute_dtype(by_y, std::move(g), v.input(0), v.input(1));
  }
  static Tensor by_x(Tensor g, const Tensor& y) { return chain(std::move(g), log(y)); }
  // As in the value, an x of 0 hides any y but NaN.
  static Tensor by_y(Tensor g, const Tensor& x, const Tensor& y) {
    return chain_ratio(std::move(g), where(is_nan(y), y, x), y);
  }
};

}  // namespace
}  // namespace detail

Tensor special::lgamma(Operand x) { return detail::call_elementwise(detail::Lgamma{}, x); }
Tensor special::digamma(Operand x) { return detail::call_elementwise(detail::Digamma{}, x); }
Tensor special::erfc(Operand x) { return detail::call_elementwise(detail::Erfc{}, x); }
Tensor special::erfinv(Operand x) { return detail::call_elementwise(detail::Erfinv{}, x); }
Tensor special::log_ndtr(Operand x) { return detail::call_elementwise(detail::LogNdtr{}, x); }
Tensor special::xlogy(Operand x, Operand y) { return detail::call_elementwise(detail::Xlogy{}, x, y); }

Tensor special::polygamma(detail::Integer order, Operand x) {
  using namespace detail;
  const Call call(Polygamma::name, x);
  const std::int64_t n = order;
  if (n < 0 || n > highest_polygamma_order)
    fail("the order is {}, but must be from 0 to {}", n, highest_polygamma_order);
  require_float(tensor_of(x).dtype());
  if (n == 0) return call.result(apply(Digamma{}, std::move(x)));
  const Tensor member = order_beside(tensor_of(x), n);
  return call.result(apply(Polygamma{}, std::move(x), member));
}

}  // namespace tape
