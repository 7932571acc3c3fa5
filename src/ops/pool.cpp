#include "ops/window.h"

namespace tape {
namespace detail {
namespace {

template <PoolOp kernel>
struct PoolKernel {
  Window window;
  Shape shape;  // of the output

  TensorSpec infer(Inputs in) const {
    return {shape, kernel == PoolOp::choose_maximum ? DType::int32 : in[0].dtype, in[0].device};
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.pool(kernel, window, in.views(), out);
  }
};

// One of two linear kernels that are each other's transposes.
template <PoolOp kernel, PoolOp transposed>
struct LinearPool : PoolKernel<kernel> {
  static constexpr const char* name = kernel == PoolOp::average  ? "avg_pool2d"
                                      : kernel == PoolOp::spread ? "avg_pool2d_grad"
                                      : kernel == PoolOp::pick   ? "max_pool2d_pick"
                                                                 : "max_pool2d_grad";
  static constexpr RuleClass rule_class = RuleClass::linear;
  static constexpr Saves saves{.inputs = input_bit(1)};  // the choices, where there are any

  void transpose(Pullback& pull) const {
    const LinearPool<transposed, kernel> op{{this->window, pull.input_spec(0).shape}};
    const Tensor g = pull.take_gradient();
    pull.add(0, pull.input_count() == 1 ? apply(op, g) : apply(op, g, pull.input(1)));
  }
};
using AvgPool = LinearPool<PoolOp::average, PoolOp::spread>;
using PickChoices = LinearPool<PoolOp::pick, PoolOp::unpick>;
using UnpickChoices = LinearPool<PoolOp::unpick, PoolOp::pick>;

struct ChooseMaximum : PoolKernel<PoolOp::choose_maximum> {
  static constexpr const char* name = "max_pool2d_choices";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
};

// The rules find the winners again, so that inference does not pay for them.
struct MaxPool : PoolKernel<PoolOp::maximum> {
  static constexpr const char* name = "max_pool2d";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_inputs;

  Tensor choices(const SavedValues& v) const { return apply(ChooseMaximum{{window, shape}}, v.input(0)); }
  void vjp(Pullback& pull) const {
    pull.add(0,
             apply(UnpickChoices{{window, pull.input_spec(0).shape}}, pull.take_gradient(), choices(pull)));
  }
  Tensor jvp(const Tensor& tangent, const SavedValues& v) const {
    return apply(PickChoices{{window, shape}}, tangent, choices(v));
  }
};

template <class Op>
Tensor call_pool(Operand& nhwc, const PoolOptions& options) {
  const Call call(Op::name, nhwc);
  const Tensor& x = tensor_of(nhwc);
  require_images(spec_of(x));
  const Size2d window = options.window;
  const Placement at = place_on_image(x.shape(), window,
                                      {options.strides.given() ? options.strides : window, options.padding});
  if (checked_multiply(std::min(window.height(), x.dim(1)), std::min(window.width(), x.dim(2))) > INT32_MAX)
    fail("a window of [{}, {}] holds more than {} pixels", window.height(), window.width(), INT32_MAX);
  return call.result(apply(Op{{at.window, {x.dim(0), at.result_height, at.result_width, x.dim(3)}}}, x));
}

}  // namespace
}  // namespace detail

Tensor max_pool2d(Operand nhwc, PoolOptions options) {
  return detail::call_pool<detail::MaxPool>(nhwc, options);
}
Tensor avg_pool2d(Operand nhwc, PoolOptions options) {
  return detail::call_pool<detail::AvgPool>(nhwc, options);
}

}  // namespace tape
