#include <limits>

#include "ops/rowwise.h"

namespace tape {
namespace detail {
namespace {

// y (g - sum(g y)), of g and y.
struct SoftmaxGrad : Rowwise<RowOp::softmax_grad> {
  static constexpr const char* name = "softmax_grad";
  static constexpr Saves saves = saves_inputs;

  static void vjp(Pullback& pull) {
    const Tensor v = pull.take_gradient();
    const Tensor& g = pull.input(0);
    const Tensor& y = pull.input(1);
    if (pull.needs(0)) pull.add(0, times_softmax_jacobian(v, y));
    if (pull.needs(1)) pull.add(1, chain(v, g - row_sum(chain(g, y))) - chain(g, row_sum(chain(v, y))));
  }
};

struct Softmax : Rowwise<RowOp::softmax> {
  static constexpr const char* name = "softmax";
  static constexpr Saves saves = saves_output;
  static constexpr InputMask reusable = every_input;

  static void vjp(Pullback& pull) {
    pull.add(0, times_softmax_jacobian(pull.take_gradient(), pull.output()));
  }
  static Tensor jvp(const Tensor& tangent, const SavedValues& v) {
    return times_softmax_jacobian(tangent, v.output());
  }
};

// The Jacobian of the log_softmax whose result is y, times `vector`.
Tensor log_softmax_tangent(const Tensor& vector, const Tensor& y) {
  const Tensor relative = relative_to_leader(vector, y > leading_log_probability);
  return relative - row_sum(chain(relative, exp(y)));
}

// g - exp(y) sum(g), of g and y.
struct LogSoftmaxGrad : Rowwise<RowOp::log_softmax_grad> {
  static constexpr const char* name = "log_softmax_grad";
  static constexpr Saves saves = saves_inputs;

  static void vjp(Pullback& pull) {
    const Tensor v = pull.take_gradient();
    if (pull.needs(0)) pull.add(0, log_softmax_tangent(v, pull.input(1)));
    if (pull.needs(1)) pull.add(1, chain(chain(v, exp(pull.input(1))), -row_sum(pull.input(0))));
  }
};

struct LogSoftmax : Rowwise<RowOp::log_softmax> {
  static constexpr const char* name = "log_softmax";
  static constexpr Saves saves = saves_output;
  static constexpr InputMask reusable = every_input;

  static void vjp(Pullback& pull) {
    pull.add(0, apply(LogSoftmaxGrad{}, pull.take_gradient(), pull.output()));
  }
  static Tensor jvp(const Tensor& tangent, const SavedValues& v) {
    return log_softmax_tangent(tangent, v.output());
  }
};

// The rule takes the softmax afresh: exp(x - result) is wrong once the result has rounded.
struct LogSumExp : Rowwise<RowOp::logsumexp> {
  static constexpr const char* name = "logsumexp";
  static constexpr Saves saves = saves_inputs;

  static void vjp(Pullback& pull) {
    pull.add(0, chain(expand_dims(pull.take_gradient(), -1), softmax(pull.input(0))));
  }
  static Tensor jvp(Tensor tangent, const SavedValues& v) {
    return sum(chain(std::move(tangent), softmax(v.input(0))), -1);
  }
};

Tensor call_along_axis(OpRef op, Operand& x, std::int64_t axis) {
  const Call call(op.type->name, x);
  const Tensor& input = tensor_of(x);
  const int along = resolve_axis(axis, input.shape());
  if (along == input.rank() - 1 && !is_half(input.dtype())) return call.result(apply(op, std::move(x)));
  return call.result(narrowed(
      move_axes(apply(op, move_axes(widened(input), along, input.rank() - 1)), input.rank() - 1, along),
      input.dtype()));
}

}  // namespace

Tensor times_softmax_jacobian(const Tensor& vector, const Tensor& probabilities) {
  return apply(SoftmaxGrad{}, vector, probabilities);
}

}  // namespace detail

Tensor softmax(Operand x, detail::Integer axis) {
  return detail::call_along_axis(detail::Softmax{}, x, axis);
}
Tensor log_softmax(Operand x, detail::Integer axis) {
  return detail::call_along_axis(detail::LogSoftmax{}, x, axis);
}

Tensor logsumexp(Operand x, const Axes& axes, bool keep_dims) {
  using namespace detail;
  const Call call(LogSumExp::name, x);
  const Tensor& input = tensor_of(x);
  const AxisSet reduced(axes, input.shape());
  if (reduced.empty()) {
    require_float(input.dtype());
    constexpr double masked = -std::numeric_limits<double>::infinity();
    return where(equal(input, masked), masked, input);
  }
  Tensor result = apply(LogSumExp{}, flatten_to_end(widened(input), reduced));
  return call.result(
      narrowed(reshape(std::move(result), reduced_shape(input.shape(), reduced, keep_dims)), input.dtype()));
}

}  // namespace tape
