#include <cmath>

#include "ops/moments.h"
#include "ops/rowwise.h"

namespace tape {
namespace detail {
namespace {

template <RowOp kernel>
struct WithEpsilon : Rowwise<kernel> {
  static constexpr Saves saves = saves_inputs;
  double epsilon;

  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.rowwise(kernel, in.views(), epsilon, out);
  }
};

Tensor times_normalize_jacobian(const Tensor& vector, const Tensor& x, double epsilon);

// (x - mean) / sqrt(variance + epsilon). Its Jacobian is symmetric.
struct Normalize : WithEpsilon<RowOp::normalize> {
  static constexpr const char* name = "normalize";
  static constexpr InputMask reusable = every_input;

  void vjp(Pullback& pull) const {
    pull.add(0, times_normalize_jacobian(pull.take_gradient(), pull.input(0), epsilon));
  }
  Tensor jvp(const Tensor& tangent, const SavedValues& v) const {
    return times_normalize_jacobian(tangent, v.input(0), epsilon);
  }
};

// J g = r (g - mean(g) - y mean(g y)), of g and x, where y is x normalised and r its scale.
struct NormalizeGrad : WithEpsilon<RowOp::normalize_grad> {
  static constexpr const char* name = "normalize_grad";

  void vjp(Pullback& pull) const {
    const Tensor v = pull.take_gradient();
    const Tensor& g = pull.input(0);
    const Tensor& x = pull.input(1);
    const Tensor jv = times_normalize_jacobian(v, x, epsilon);
    if (pull.needs(0)) pull.add(0, jv);
    if (!pull.needs(1)) return;
    const auto term = [](const Tensor& a, const Tensor& b, const Tensor& c) {
      return chain(a, mean(chain(b, c), -1, true));
    };
    const Tensor jg = times_normalize_jacobian(g, x, epsilon);
    const Tensor y = apply(Normalize{{{}, epsilon}}, x);
    pull.add(1, chain(term(y, v, jg) + term(jv, g, y) + term(jg, v, y),
                      -Moments(x, -1).inverse_deviation(epsilon)));
  }
};

Tensor times_normalize_jacobian(const Tensor& vector, const Tensor& x, double epsilon) {
  return apply(NormalizeGrad{{{}, epsilon}}, vector, x);
}

}  // namespace
}  // namespace detail

Tensor layer_norm(Operand x, Operand scale, Operand offset, double epsilon) {
  using namespace detail;
  const Call call("layer_norm", x, scale, offset);
  const TensorSpec& spec = spec_of(tensor_of(x));
  if (!std::isfinite(epsilon) || epsilon < 0)
    fail("epsilon is {}, but must be finite and not negative", epsilon);
  const auto parameter = [&](Operand& given) {
    Tensor wide = widened_beside(spec, given);
    if (!broadcasts_to(wide.shape(), spec.shape))
      fail("a scale or offset of shape {} does not fit shape {}", wide.shape(), spec.shape);
    return wide;
  };
  const Tensor factor = parameter(scale);
  const Tensor shift = parameter(offset);
  return call.result(
      narrowed(apply(Normalize{{{}, epsilon}}, widened(tensor_of(x))) * factor + shift, spec.dtype));
}

}  // namespace tape
