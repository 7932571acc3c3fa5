#include "tape/api/transforms.h"

#include "ops/support.h"
#include "tape/api/forward_accumulator.h"
#include "tape/autodiff/jacobian.h"
#include "tape/dispatch/tracing.h"

namespace tape {
namespace detail {
namespace {

// The argument under a new identity, so that it is not confused with a tensor that the function captures.
Tensor argument_for(const char* transform, const Function& function, const Tensor& x) {
  const Call call(transform);
  if (!function) fail("the function is empty");
  require_watchable(x);
  return identity(x);
}

// One call of a function, on a tape of its own.
struct RecordedCall {
  RecordedCall(const char* transform, const Function& function, const Tensor& x)
      : argument(argument_for(transform, function, x)) {
    tape.watch(argument);
    value = function(argument);
  }

  Tensor argument;
  GradientTape tape{{.watch_accessed_variables = false}};
  Tensor value;
};

}  // namespace
}  // namespace detail

std::pair<Tensor, Tensor> value_and_grad(const Function& scalar_valued, const Tensor& x) {
  detail::RecordedCall run("grad", scalar_valued, x);
  const detail::Call call("grad");
  if (run.value.size() != 1) {
    detail::fail("the function must give one element, but gave shape {}; use sum, vjp or jacobian",
                 run.value.shape());
  }
  return {run.value, run.tape.gradient(run.value, run.argument, {.unconnected = Unconnected::zero})};
}

Function grad(Function scalar_valued) {
  return
      [function = std::move(scalar_valued)](const Tensor& x) { return value_and_grad(function, x).second; };
}

std::pair<Tensor, Tensor> vjp(const Function& function, const Tensor& x, const Tensor& cotangent) {
  detail::RecordedCall run("vjp", function, x);
  const detail::Call call("vjp");
  detail::require_derivative_of(run.value, cotangent, "cotangent");
  return {run.value, run.tape.gradient(run.value, run.argument, {{cotangent}, Unconnected::zero})};
}

std::pair<Tensor, Tensor> jvp(const Function& function, const Tensor& x, const Tensor& tangent) {
  const Tensor argument = detail::argument_for("jvp", function, x);
  ForwardAccumulator accumulator(argument, tangent);
  const Tensor value = function(argument);
  return {value, accumulator.jvp(value, Unconnected::zero)};
}

Tensor jacobian(const Function& function, const Tensor& x) {
  const detail::RecordedCall run("jacobian", function, x);
  const detail::Call call("jacobian");
  return detail::jacobian_on(detail::recorder_of(run.tape), run.value, run.argument, false,
                             Unconnected::zero);
}

Tensor hessian(const Function& scalar_valued, const Tensor& x) { return jacobian(grad(scalar_valued), x); }

Tensor hvp(const Function& scalar_valued, const Tensor& x, const Tensor& direction) {
  return jvp(grad(scalar_valued), x, direction).second;
}

CheckNumerics::CheckNumerics() : CheckNumerics(NumericsOptions{}) {}

CheckNumerics::CheckNumerics(NumericsOptions options) : strict_(options.strict) {
  if (detail::this_thread.tracer != nullptr) {
    detail::this_thread.tracer->note_numerics_check();
    return;
  }
  ++detail::this_thread.numerics_checks;
  if (strict_) ++detail::this_thread.strict_checks;
}

CheckNumerics::~CheckNumerics() {
  detail::ThreadState& thread = detail::this_thread;
  thread.numerics_checks = std::max(thread.numerics_checks - 1, 0);
  if (strict_) thread.strict_checks = std::max(thread.strict_checks - 1, 0);
}

}  // namespace tape
