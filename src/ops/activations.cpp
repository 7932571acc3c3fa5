// Activations. Each backward step is one fused kernel, which is itself an op with a rule.
#include <numbers>

#include "ops/elementwise.h"

namespace tape {
namespace detail {
namespace {

// gradient * slope(point). `Self::curvature` is the slope's derivative by the point.
template <class Self, ElementOp kernel>
struct TimesSlope : Elementwise<kernel> {
  static constexpr Saves saves(InputMask needs) { return {has_input(needs, 1) ? every_input : input_bit(1)}; }
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    if (input == 0) return apply(Self{}, std::move(g), v.input(1));
    Tensor curvature = Self::curvature(widened(v.input(1)));
    if (!curvature.defined()) return {};
    return narrowed(chain(chain(std::move(curvature), widened(v.input(0))), widened(g)), g.dtype());
  }
};

// An activation whose slope `Grad` reads off its output, or else its input.
template <ElementOp kernel, class Grad, bool from_output>
struct Activation : Elementwise<kernel> {
  static constexpr Saves saves = from_output ? saves_output : saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return apply(Grad{}, std::move(g), from_output ? v.output() : v.input(0));
  }
};

struct TanhGrad : TimesSlope<TanhGrad, ElementOp::tanh_grad> {
  static Tensor curvature(const Tensor& y) { return -2 * y; }
};
struct Tanh : Activation<ElementOp::tanh, TanhGrad, true> {};

struct SigmoidGrad : TimesSlope<SigmoidGrad, ElementOp::sigmoid_grad> {
  static Tensor curvature(const Tensor& y) { return 1 - 2 * y; }
};
struct Sigmoid : Activation<ElementOp::sigmoid, SigmoidGrad, true> {};

struct ReluGrad : TimesSlope<ReluGrad, ElementOp::relu_grad> {
  static Tensor curvature(const Tensor& /*y*/) { return {}; }
};
struct Relu : Activation<ElementOp::relu, ReluGrad, true> {};

struct EluGrad : TimesSlope<EluGrad, ElementOp::elu_grad> {
  static Tensor curvature(const Tensor& x) { return where(x > 0, 0, exp(x)); }
};
struct Elu : Activation<ElementOp::elu, EluGrad, false> {};

struct GeluGrad : TimesSlope<GeluGrad, ElementOp::gelu_grad> {
  static Tensor curvature(const Tensor& x) {
    const Tensor squared = square(x);
    return chain(exp(-0.5 * squared) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2), 2 - squared);
  }
};
struct Gelu : Activation<ElementOp::gelu, GeluGrad, false> {};

struct GeluTanhGrad : TimesSlope<GeluTanhGrad, ElementOp::gelu_tanh_grad> {
  static Tensor curvature(const Tensor& x) {
    const Tensor cubic = gelu_cubic * square(x);
    const Tensor logit = x * (gelu_linear + cubic);
    const Tensor on = sigmoid(logit);
    const Tensor off = sigmoid(-logit);
    return chain(on * off, 2 * gelu_linear + 12 * cubic + x * square(gelu_linear + 3 * cubic) * (off - on));
  }
};
struct GeluTanh : Activation<ElementOp::gelu_tanh, GeluTanhGrad, false> {};

struct SiluGrad : TimesSlope<SiluGrad, ElementOp::silu_grad> {
  static Tensor curvature(const Tensor& x) {
    const Tensor on = sigmoid(x);
    const Tensor off = sigmoid(-x);
    return chain(on * off, 2 + x * (off - on));
  }
};
struct Silu : Activation<ElementOp::silu, SiluGrad, false> {};

struct Softplus : Elementwise<ElementOp::softplus> {
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return in_compute_dtype(times_slope, std::move(g), v.input(0));
  }
  static Tensor times_slope(Tensor g, const Tensor& x) { return chain(std::move(g), sigmoid(x)); }
};

struct LogSigmoid : Elementwise<ElementOp::log_sigmoid> {
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return in_compute_dtype(Softplus::times_slope, std::move(g), -v.input(0));
  }
};

// The last input of both is the slope, which is a constant.
struct LeakyReluGrad : Elementwise<ElementOp::leaky_relu_grad> {
  static constexpr Saves saves = {input_bit(1) | input_bit(2)};
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    return input == 0 ? apply(LeakyReluGrad{}, std::move(g), v.input(1), v.input(2)) : Tensor();
  }
};
struct LeakyRelu : Elementwise<ElementOp::leaky_relu> {
  static constexpr Saves saves = saves_inputs;
  static Tensor times_partial(std::size_t /*input*/, Tensor g, const SavedValues& v) {
    return apply(LeakyReluGrad{}, std::move(g), v.input(0), v.input(1));
  }
};

}  // namespace
}  // namespace detail

Tensor tanh(Operand x) { return detail::call_elementwise(detail::Tanh{}, x); }
Tensor sigmoid(Operand x) { return detail::call_elementwise(detail::Sigmoid{}, x); }
Tensor relu(Operand x) { return detail::call_elementwise(detail::Relu{}, x); }
Tensor elu(Operand x) { return detail::call_elementwise(detail::Elu{}, x); }
Tensor gelu(Operand x) { return detail::call_elementwise(detail::Gelu{}, x); }
Tensor gelu_tanh(Operand x) { return detail::call_elementwise(detail::GeluTanh{}, x); }
Tensor log_sigmoid(Operand x) { return detail::call_elementwise(detail::LogSigmoid{}, x); }
Tensor silu(Operand x) { return detail::call_elementwise(detail::Silu{}, x); }
Tensor softplus(Operand x) { return detail::call_elementwise(detail::Softplus{}, x); }

Tensor leaky_relu(Operand x, double slope) {
  using namespace detail;
  const Call call(LeakyRelu::name, x);
  const DType dtype = tensor_of(x).dtype();
  require_float(dtype);
  const Tensor factor = scalar(slope, compute_dtype(dtype), tensor_of(x).device());
  if (!is_half(dtype)) return call.result(apply(LeakyRelu{}, std::move(x), factor));
  return call.result(narrowed(apply(LeakyRelu{}, widened(tensor_of(x)), factor), dtype));
}

}  // namespace tape
