// Measures of spread and size.
#include <limits>

#include "ops/reduce.h"
#include "ops/shortcuts.h"
#include "tape/core/thresholds.h"

namespace tape {
namespace detail {
namespace {

struct NormKernel : ReducedAxes {
  static constexpr const char* name = "root_sum_of_squares";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;

  TensorSpec infer(Inputs in) const { return reduced(in[0]); }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.reduce(Reduction::norm, in[0], axes, out);
  }
  Tensor batch(Batch& x) const { return batch_reduction(*this, x); }
};

struct Norm : ReducedAxes {
  static constexpr const char* name = "norm";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_everything;

  // `axes`, as ops take them.
  Axes axes_of(const Tensor& x) const {
    Dims some;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axes.contains(axis)) some.push_back(axis);
    }
    return some;
  }
  TensorSpec infer(Inputs in) const {
    require_float(in[0].dtype);
    return reduced(in[0]);
  }
  // `compile` gets a short vector's norm as ops that it can fuse with their neighbours.
  Tensor evaluate(Inputs in) const {
    const Tensor x = in.tensor(0);
    if (!in[0].traced || reduced_count(x.shape(), axes) > thresholds.longest_expanded_norm)
      return apply(NormKernel{*this}, x);
    // The largest magnitude is divided out, so that the squares neither overflow nor vanish.
    const Tensor largest = max(abs(x), axes_of(x), true);
    const Tensor scale = where(logical_and(largest > 0, is_finite(largest)), largest, 1);
    return reshape(scale * sqrt(sum(square(x / scale), axes_of(x), true)), reduced(in[0]).shape);
  }
  Tensor batch(Batch& x) const { return batch_reduction(*this, x); }
  // Dividing by infinity where the norm is 0 makes every derivative 0 there.
  Tensor times_direction(Tensor factor, const SavedValues& v) const {
    const Tensor length = aligned(v.output(), v.input(0).shape());
    return chain_ratio(std::move(factor), v.input(0),
                       where(equal(length, 0), std::numeric_limits<double>::infinity(), length));
  }
  void vjp(Pullback& pull) const {
    pull.add(0, times_direction(aligned(pull.take_gradient(), pull.input(0).shape()), pull));
  }
  Tensor jvp(Tensor tangent, const SavedValues& v) const {
    return sum(times_direction(std::move(tangent), v), axes_of(v.input(0)), keep_dims);
  }
};

}  // namespace
}  // namespace detail

Tensor norm(Operand x, const Axes& axes, bool keep_dims) {
  using namespace detail;
  const Call call(Norm::name, x);
  const Tensor& input = tensor_of(x);
  return call.result(
      narrowed(apply(Norm{{AxisSet(axes, input.shape()), keep_dims}}, widened(input)), input.dtype()));
}

Tensor variance(Operand x, const Axes& axes, bool keep_dims) {
  using namespace detail;
  const Call call("variance", x);
  const Tensor wide = widened(tensor_of(x));
  // Far from 0 the mean's rounding error rivals the spread, so what is left of it is taken off as well.
  Tensor centered = wide - mean(stop_gradient(wide), axes, true);
  centered -= mean(centered, axes, true);
  return call.result(narrowed(mean_square(std::move(centered), axes, keep_dims), tensor_of(x).dtype()));
}

}  // namespace tape
