#include "tape/onnx/import/ops/activations.h"

#include <cmath>

namespace tape::detail::importer {
namespace {

Kernel build_leaky_relu(NodeReader& node) {
  return [slope = node.real("alpha", 0.01F)](Arguments& in) { return leaky_relu(in.take(0), slope); };
}

Kernel build_prelu(NodeReader& node) {
  return [by_channel = node.opset() < 7](Arguments& in) {
    const Tensor& x = in[0];
    Tensor slope = in[1];
    while (by_channel && slope.rank() < x.rank() - 1) slope = expand_dims(slope, -1);
    if (!broadcasts_to(slope.shape(), x.shape()))
      fail("a slope of shape {} does not fit shape {}", slope.shape(), x.shape());
    return where(x > 0, x, x * slope);
  };
}

Kernel exponential_kernel(double alpha, double width, double gain) {
  if (alpha == 1 && width == 1 && gain == 1) return unary_kernel(elu);
  return [=](Arguments& in) { return exponential_unit(in[0], alpha, width) * gain; };
}

Kernel build_elu(NodeReader& node) { return exponential_kernel(node.real("alpha", 1), 1, 1); }

Kernel build_celu(NodeReader& node) {
  const double alpha = node.real("alpha", 1);
  if (alpha == 0) fail("the attribute 'alpha' must not be 0");
  return exponential_kernel(alpha, alpha, 1);
}

Kernel build_selu(NodeReader& node) {
  const bool old = node.opset() < 6;
  const double alpha = node.real("alpha", old ? 1.6732F : 1.67326319217681884765625F);
  return exponential_kernel(alpha, 1, node.real("gamma", old ? 1.0507F : 1.05070102214813232421875F));
}

Kernel build_gelu(NodeReader& node) {
  return unary_kernel(node.choice("approximate", {"none", "tanh"}) == "none" ? gelu : gelu_tanh);
}

Kernel build_hard_sigmoid(NodeReader& node) {
  return [alpha = node.real("alpha", 0.2F), beta = node.real("beta", 0.5F)](Arguments& in) {
    return hard_sigmoid(in.take(0), alpha, beta);
  };
}

Kernel build_thresholded_relu(NodeReader& node) {
  return [alpha = node.real("alpha", 1)](Arguments& in) { return where(in[0] > alpha, in[0], 0); };
}

Kernel build_shrink(NodeReader& node) {
  return [bias = node.real("bias", 0), limit = node.real("lambd", 0.5F)](Arguments& in) {
    const Tensor x = is_float(in[0].dtype()) ? in[0] : cast(in[0], DType::float64);
    return cast(where(x < -limit, x + bias, where(x > limit, x - bias, 0)), in[0].dtype());
  };
}

Tensor swish(Tensor x, double alpha) { return alpha == 1 ? silu(std::move(x)) : x * sigmoid(x * alpha); }

Kernel build_swish(NodeReader& node) {
  return [alpha = node.real("alpha", 1)](Arguments& in) { return swish(in.take(0), alpha); };
}

// The activation of input 0, times input 1.
template <Kernel (*build_activation)(NodeReader&)>
Kernel build_gated_unit(NodeReader& node) {
  return [activation = build_activation(node)](Arguments& in) {
    require_same_shape(in[0].shape(), in[1].shape());
    return std::move(activation(in).tensors[0]) * in.take(1);
  };
}

Tensor hard_swish(Operand x) { return x * clip(x / 6 + 0.5, 0, 1); }
Tensor mish(Operand x) { return x * tanh(softplus(x)); }

using AlongAxis = Tensor (*)(const Tensor&, int axis);

// Before opset 13 these ops treat all axes from `axis` on as one.
Kernel along_axis(NodeReader& node, AlongAxis function) {
  const bool joins = node.opset() < 13;
  return [=, given = node.integer("axis", joins ? 1 : -1)](Arguments& in) {
    const Shape& shape = in[0].shape();
    const int axis = resolve_axis(given, shape);
    if (!joins || axis == rank_of(shape) - 1) return function(in[0], axis);
    const Shape rows = {extent_product(shape, 0, axis), extent_product(shape, axis, rank_of(shape))};
    return reshape(function(reshape(in[0], rows), 1), shape);
  };
}

Kernel build_softmax(NodeReader& node) {
  return along_axis(node, [](const Tensor& x, int axis) { return softmax(x, axis); });
}

Kernel build_log_softmax(NodeReader& node) {
  return along_axis(node, [](const Tensor& x, int axis) { return log_softmax(x, axis); });
}

Kernel build_hardmax(NodeReader& node) {
  return along_axis(node, [](const Tensor& x, int axis) {
    if (x.size() == 0) return zeros_like(x);
    return swap_axes(one_hot(argmax(swap_axes(x, axis, -1), -1), x.dim(axis), x.dtype()), axis, -1);
  });
}

bool may_be_training(NodeReader& node) {
  if (node.opset() < 7) return !node.flag("is_test");
  if (!node.has_input(2)) return false;
  const Tensor& mode = node.constant_input(2);
  return !mode.defined() || mode.item<bool>();
}

Kernel build_dropout(NodeReader& node) {
  double default_ratio = 0.5;
  std::optional<std::uint64_t> seed;
  if (node.opset() < 12) {
    node.refuse_inputs_from(1);
    default_ratio = node.real("ratio", 0.5F);
  } else if (const auto* stated = node.find<std::int64_t>("seed")) {
    seed = *stated;
  }
  if (may_be_training(node)) node.want_generator(seed);
  return [default_ratio, boolean_mask = node.opset() >= 10](Arguments& in) -> Tensors {
    const Tensor& x = in[0];
    const DType mask_dtype = boolean_mask ? DType::boolean : x.dtype();
    const bool training = in.generator != nullptr && (!in.has(2) || in.scalar(2).item<bool>());
    if (!training) return {x, broadcast_to(ones({}, mask_dtype), x.shape())};
    const double ratio = in.has(1) ? in.scalar(1).item<double>() : default_ratio;
    if (std::isnan(ratio) || ratio < 0 || ratio >= 1) fail("the ratio is {}, but must be in [0, 1)", ratio);
    const Tensor kept = in.generator->uniform(x.shape()) >= ratio;
    return {narrowed(where(kept, widened(x) / (1 - ratio), 0), x.dtype()), cast(kept, mask_dtype)};
  };
}

}  // namespace

std::span<const OpSpec> activation_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"Celu", "x", composite, build_celu},
      {"Dropout", "x|ss", arithmetic, build_dropout, 2},
      {"Elu", "x", composite, build_elu},
      {"GeGLU", "xx", composite, build_gated_unit<build_gelu>},
      {"Gelu", "x", arithmetic, build_gelu},
      {"HardSigmoid", "x", composite, build_hard_sigmoid},
      {"HardSwish", "x", composite, unary<hard_swish>},
      {"Hardmax", "x", discrete, build_hardmax},
      {"LeakyRelu", "x", arithmetic, build_leaky_relu},
      {"LogSoftmax", "x", arithmetic, build_log_softmax},
      {"Mish", "x", composite, unary<mish>},
      {"PRelu", "xx", arithmetic, build_prelu},
      {"Relu", "x", selection, unary<relu>},
      {"Selu", "x", composite, build_selu},
      {"Shrink", "x", composite, build_shrink},
      {"Sigmoid", "x", arithmetic, unary<sigmoid>},
      {"Softmax", "x", arithmetic, build_softmax},
      {"Softplus", "x", arithmetic, unary<softplus>},
      {"Softsign", "x", composite, unary<softsign>},
      {"SwiGLU", "xx", composite, build_gated_unit<build_swish>},
      {"Swish", "x", composite, build_swish},
      {"Tanh", "x", arithmetic, unary<tanh>},
      {"ThresholdedRelu", "x", composite, build_thresholded_relu},
  };
  return table;
}

}  // namespace tape::detail::importer
