// Derivatives of functions, ops of your own, and checks.
#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "tape/api/tensor.h"

namespace tape {

using Function = std::function<Tensor(const Tensor&)>;
using MultiFunction = std::function<Tensors(const Tensors&)>;

// The transforms nest to any depth, and give zeros where the result does not depend on the argument. The
// argument is told apart from any tensor that the function captures, even the same one.

/// The gradient, as a function. A result of more than one element throws.
Function grad(Function scalar_valued);
std::pair<Tensor, Tensor> value_and_grad(const Function& scalar_valued, const Tensor& x);
/// The value, and the Jacobian times `tangent`.
std::pair<Tensor, Tensor> jvp(const Function& function, const Tensor& x, const Tensor& tangent);
/// The value, and `cotangent` times the Jacobian.
std::pair<Tensor, Tensor> vjp(const Function& function, const Tensor& x, const Tensor& cotangent);
/// Of shape result.shape + x.shape.
Tensor jacobian(const Function& function, const Tensor& x);
/// Of shape x.shape + x.shape.
Tensor hessian(const Function& scalar_valued, const Tensor& x);
/// The Hessian times `direction`, without forming the Hessian.
Tensor hvp(const Function& scalar_valued, const Tensor& x, const Tensor& direction);

/// Returns one gradient for each input; an undefined one means none.
using Backward =
    std::function<Tensors(const Tensors& output_gradients, const Tensors& inputs, const Tensors& outputs)>;

/// An op with a derivative rule of your own. `forward` is not recorded. If `backward` is made of ops, higher
/// orders and forward mode follow from it.
Tensors custom_op(std::string_view name, const Tensors& inputs, const MultiFunction& forward,
                  Backward backward, detail::Location where = detail::Location::here());

struct CustomOpOptions {
  /// For a `backward` that is not made of ops. Differentiating it, which forward mode does too, throws
  /// GradientError.
  bool first_order_only = false;
};
Tensors custom_op(std::string_view name, const Tensors& inputs, const MultiFunction& forward,
                  Backward backward, CustomOpOptions options,
                  detail::Location where = detail::Location::here());

/// Runs `function` without keeping its intermediate results, and runs it again for the backward pass, with
/// the same variable values and random numbers. What it captures must still be there, unchanged, by then.
/// Watched tensors go in `inputs`: capturing one throws GradientError.
Tensors recompute(MultiFunction function, const Tensors& inputs,
                  detail::Location where = detail::Location::here());

struct CheckOptions {
  int order = 1;
  /// Relative to the largest derivative of each output, or to 1 if that is smaller.
  double tolerance = 1e-6;
};
/// Compares reverse and forward mode with finite differences, at every order up to the one given, and throws
/// GradientError if they differ. Float inputs must be float64; the others are passed on unchanged.
void check_gradients(const MultiFunction& function, const Tensors& float64_inputs, CheckOptions options = {});

struct NumericsOptions {
  /// Also throws where a zero gradient absorbs an infinite slope, and where a custom_op's backward function
  /// reads on the host a value that is being differentiated.
  bool strict = false;
};
/// While it lives, an op or derivative rule of this thread that turns finite inputs into NaN or inf throws
/// NumericsError, with the forward op's name, file and line. Buffers are not reused meanwhile.
class CheckNumerics : detail::Pinned {
 public:
  [[nodiscard]] CheckNumerics();
  [[nodiscard]] explicit CheckNumerics(NumericsOptions options);
  ~CheckNumerics();

 private:
  bool strict_;
};

}  // namespace tape
