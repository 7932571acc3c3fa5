// layer_norm and rms_norm. The second is the first without the mean, so `centers` tells them apart.
#include "ops/layer_norm.h"

#include <cmath>

#include "ops/moments.h"
#include "ops/rowwise.h"
#include "ops/shortcuts.h"

namespace tape {
namespace detail {
namespace {

template <RowOp kernel>
struct WithEpsilon : Rowwise<kernel> {
  static constexpr Saves saves = saves_inputs;
  double epsilon;

  void attributes(AttributeList& list) const { list("epsilon", epsilon); }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.rowwise(kernel, in.views(), epsilon, out);
  }
};

template <bool centers>
Tensor times_normalize_jacobian(Tensor vector, const Tensor& x, double epsilon);

// Huge values are scaled down before they are squared.
Tensor inverse_root_mean_square(const Tensor& x, double epsilon) {
  const Tensor unit = 1 / maximum(max(abs(stop_gradient(x)), -1, true), 1);
  return rsqrt(mean(square(x * unit), -1, true) + epsilon * unit * unit) * unit;
}

// (x - mean) / sqrt(variance + epsilon). Its Jacobian is symmetric.
template <bool centers>
struct Normalize : WithEpsilon<centers ? RowOp::normalize : RowOp::rms_normalize> {
  static constexpr const char* name = centers ? "normalize" : "rms_normalize";
  static constexpr InputMask reusable = every_input;

  void vjp(Pullback& pull) const {
    pull.add(0, times_normalize_jacobian<centers>(pull.take_gradient(), pull.input(0), this->epsilon));
  }
  Tensor jvp(const Tensor& tangent, const SavedValues& v) const {
    return times_normalize_jacobian<centers>(tangent, v.input(0), this->epsilon);
  }
};

// J g = r (g - mean(g) - y mean(g y)), of g and x, where y is x normalised and r its scale.
template <bool centers>
struct NormalizeGrad : WithEpsilon<centers ? RowOp::normalize_grad : RowOp::rms_normalize_grad> {
  static constexpr const char* name = centers ? "normalize_grad" : "rms_normalize_grad";
  static constexpr InputMask reusable = input_bit(0);

  void vjp(Pullback& pull) const {
    const Tensor v = pull.take_gradient();
    const Tensor& g = pull.input(0);
    const Tensor& x = pull.input(1);
    const Tensor jv = times_normalize_jacobian<centers>(v, x, this->epsilon);
    if (pull.needs(0)) pull.add(0, jv);
    if (!pull.needs(1)) return;
    const auto term = [](const Tensor& a, const Tensor& b, const Tensor& c) {
      return chain(a, mean(chain(b, c), -1, true));
    };
    const Tensor jg = times_normalize_jacobian<centers>(g, x, this->epsilon);
    const Tensor y = apply(Normalize<centers>{{{}, this->epsilon}}, x);
    const Tensor r = centers ? Moments(x, -1).inverse_deviation(this->epsilon)
                             : inverse_root_mean_square(x, this->epsilon);
    pull.add(1, chain(term(y, v, jg) + term(jv, g, y) + term(jg, v, y), -r));
  }
};

template <bool centers>
Tensor times_normalize_jacobian(Tensor vector, const Tensor& x, double epsilon) {
  return apply(NormalizeGrad<centers>{{{}, epsilon}}, std::move(vector), x);
}

void require_epsilon(double epsilon) {
  if (!std::isfinite(epsilon) || epsilon < 0)
    fail("epsilon is {}, but must be finite and not negative", epsilon);
}

Tensor norm_parameter(const TensorSpec& x, Operand& given) {
  Tensor wide = widened_beside(x, given);
  if (!broadcasts_to(wide.shape(), x.shape))
    fail("a scale or offset of shape {} does not fit shape {}", wide.shape(), x.shape);
  return wide;
}

}  // namespace

Tensor normalized_rows(const Tensor& x, double epsilon) { return apply(Normalize<true>{{{}, epsilon}}, x); }

}  // namespace detail

Tensor layer_norm(Operand x, Operand scale, Operand offset, double epsilon) {
  using namespace detail;
  const Call call("layer_norm", x, scale, offset);
  const TensorSpec& spec = spec_of(tensor_of(x));
  require_epsilon(epsilon);
  const Tensor factor = norm_parameter(spec, scale);
  const Tensor shift = norm_parameter(spec, offset);
  return call.result(
      narrowed(multiply_add(normalized_rows(widened(tensor_of(x)), epsilon), factor, shift), spec.dtype));
}

Tensor rms_norm(Operand x, Operand scale, double epsilon) {
  using namespace detail;
  const Call call("rms_norm", x, scale);
  const TensorSpec& spec = spec_of(tensor_of(x));
  require_epsilon(epsilon);
  const Tensor factor = norm_parameter(spec, scale);
  return call.result(
      narrowed(apply(Normalize<false>{{{}, epsilon}}, widened(tensor_of(x))) * factor, spec.dtype));
}

}  // namespace tape
