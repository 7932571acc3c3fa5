#include "ops/moments.h"
#include "tape/onnx/import/op.h"

namespace tape::detail::importer {
namespace {

// `count` parameters, in the dtype of x and shaped to broadcast along its axis 1.
Tensor along_channels(const Tensor& parameters, const Tensor& x, std::int64_t count) {
  require_float(parameters.dtype());
  if (parameters.shape() != Shape{count})
    fail("an input of shape {} needs parameters of shape [{}], but got {}", x.shape(), count,
         parameters.shape());
  Ints extents(x.rank() - 1, 1);
  extents[0] = count;
  return reshape(narrowed(parameters, x.dtype()), extents);
}

std::int64_t channel_count(const Tensor& x) {
  if (x.rank() < 2) fail("needs [batch, channels, ...], but got shape {}", x.shape());
  return x.dim(1);
}

// Over all axes from `axis` on.
Tensor standardized(const Tensor& x, int axis, double epsilon) {
  const Shape& shape = x.shape();
  const Shape rows = {extent_product(shape, 0, axis), extent_product(shape, axis, x.rank())};
  return reshape(layer_norm(reshape(x, rows), 1, 0, epsilon), shape);
}

// The statistics are never computed in less than float32, whatever this asks for.
DType stash_dtype(NodeReader& node) {
  const DType dtype = node.dtype("stash_type").value_or(DType::float32);
  if (!is_float(dtype)) fail("the attribute 'stash_type' is {}, but must be a float", dtype);
  return dtype;
}

bool normalizes_by_batch(NodeReader& node) {
  if (node.opset() < 9 && !node.flag("spatial", true))
    fail("the attribute 'spatial' is 0, which is not handled");
  const bool training = node.opset() >= 14 && node.flag("training_mode");
  if (node.opset() < 7 && !node.flag("is_test")) fail("the attribute 'is_test' is 0, which is not handled");
  if (node.wants_outputs_from(training ? 3 : 1))
    fail("outputs of statistics are handled only with the attribute 'training_mode', from opset 14");
  return training;
}

Kernel build_batch_norm(NodeReader& node) {
  return [training = normalizes_by_batch(node), epsilon = node.real("epsilon", 1e-5F),
          momentum = node.real("momentum", 0.9F)](Arguments& in) {
    const Tensor x = in[0].rank() == 1 ? expand_dims(widened(in[0]), 1) : widened(in[0]);
    const auto parameter = [&](std::size_t i) { return along_channels(in[i], x, channel_count(x)); };
    const Tensor centre = parameter(3);
    const Tensor spread = parameter(4);
    Tensors outputs(1);
    Tensor y;
    if (training) {
      Ints axes = {0};
      for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
      const auto running = [&](const Tensor& statistic, const Tensor& current, const Tensor& stored) {
        return narrowed(reshape(statistic * momentum + current * (1 - momentum), stored.shape()),
                        stored.dtype());
      };
      Moments batch(x, axes);
      outputs.push_back(running(centre, batch.mean(), in[3]));
      outputs.push_back(running(spread, batch.variance(), in[4]));
      y = batch.take_normalized(epsilon, parameter(1), parameter(2));
    } else {
      y = (x - centre) * (parameter(1) * rsqrt(spread + epsilon)) + parameter(2);
    }
    outputs[0] = narrowed(reshape(std::move(y), in[0].shape()), in[0].dtype());
    return outputs;
  };
}

Kernel build_layer_norm(NodeReader& node) {
  return [given = node.integer("axis", -1), epsilon = node.real("epsilon", 1e-5F), stash = stash_dtype(node),
          gives_statistics = node.wants_outputs_from(1)](Arguments& in) {
    const Tensor& x = in[0];
    const int axis = resolve_axis(given, x.shape());
    const Tensor offset = in.has(2) ? in[2] : zeros({}, x.dtype());
    Tensors outputs;
    if (axis == x.rank() - 1) {
      outputs = {layer_norm(x, in[1], offset, epsilon)};
    } else {
      const Tensor y = standardized(widened(x), axis, epsilon) * widened(in[1]) + widened(offset);
      if (y.shape() != x.shape()) fail("its scale or offset does not fit shape {}", x.shape());
      outputs = {narrowed(y, x.dtype())};
    }
    if (!gives_statistics) return outputs;
    Ints axes;
    for (int i = axis; i < x.rank(); ++i) axes.push_back(i);
    const Moments moments(widened(x), axes);
    outputs.push_back(narrowed(moments.mean(), stash));
    outputs.push_back(narrowed(moments.inverse_deviation(epsilon), stash));
    return outputs;
  };
}

// The result has the dtype of the scale.
Kernel build_rms_norm(NodeReader& node) {
  stash_dtype(node);
  return [given = node.integer("axis", -1), epsilon = node.real("epsilon", 1e-5F)](Arguments& in) {
    const Shape& shape = in[0].shape();
    const int axis = resolve_axis(given, shape);
    const Tensor& scale = in[1];
    require_float(scale.dtype());
    if (!broadcasts_to(scale.shape(), shape))
      fail("a scale of shape {} does not fit shape {}", scale.shape(), shape);
    if (axis == rank_of(shape) - 1 && scale.rank() <= 1 && scale.dtype() == in[0].dtype())
      return rms_norm(in[0], scale, epsilon);
    const Shape rows = {extent_product(shape, 0, axis), extent_product(shape, axis, rank_of(shape))};
    const Tensor y = reshape(rms_norm(reshape(widened(in[0]), rows), 1, epsilon), shape);
    return narrowed(narrowed(y, compute_dtype(scale.dtype())) * widened(scale), scale.dtype());
  };
}

Kernel build_instance_norm(NodeReader& node) {
  return [epsilon = node.real("epsilon", 1e-5F)](Arguments& in) {
    const Tensor& x = in[0];
    const std::int64_t channels = channel_count(x);
    return standardized(x, 2, epsilon) * along_channels(in[1], x, channels) +
           along_channels(in[2], x, channels);
  };
}

// The scale and offset are for each group before opset 21, and for each channel since.
Kernel build_group_norm(NodeReader& node) {
  const bool by_channel = node.opset() >= 21;
  if (by_channel) stash_dtype(node);
  return [by_channel, groups = node.required<std::int64_t>("num_groups"),
          epsilon = node.real("epsilon", 1e-5F)](Arguments& in) {
    const Shape& shape = in[0].shape();
    const std::int64_t channels = channel_count(in[0]);
    if (groups < 1 || channels % groups != 0)
      fail("'num_groups' is {}, but there are {} channels", groups, channels);
    const std::int64_t per_group = extent_product(shape, 1, rank_of(shape)) / groups;
    Tensor y = standardized(reshape(in[0], {shape[0], groups, per_group}), 2, epsilon);
    if (by_channel) y = reshape(y, shape);
    return reshape(y * along_channels(in[1], y, y.dim(1)) + along_channels(in[2], y, y.dim(1)), shape);
  };
}

Kernel build_mean_variance_norm(NodeReader& node) {
  const auto* given = node.find<Ints>("axes");
  const Axes axes = given == nullptr ? Axes{0, 2, 3} : given->empty() ? Axes::all() : Axes(*given);
  return [axes, epsilon = node.opset() >= 29 ? node.real("epsilon", 1e-9F) : 1e-9](Arguments& in) {
    return Moments(in[0], axes).over_deviation(epsilon);
  };
}

Kernel build_lp_norm(NodeReader& node) {
  const std::int64_t order = node.integer("p", 2);
  if (order != 1 && order != 2) fail("the attribute 'p' is {}, but must be 1 or 2", order);
  return [order, axis = node.integer("axis", -1)](Arguments& in) {
    const Tensor x = with_room_for_powers(in[0]);
    const Tensor length = order == 1 ? sum(abs(x), axis, true) : norm(x, axis, true);
    return narrowed(where(equal(length, 0), 0, x / length), in[0].dtype());
  };
}

Kernel build_local_response_norm(NodeReader& node) {
  const auto size = node.required<std::int64_t>("size");
  if (size < 1) fail("the attribute 'size' is {}, but must be at least 1", size);
  return [size, alpha = node.real("alpha", 1e-4F), beta = node.real("beta", 0.75F),
          bias = node.real("bias", 1)](Arguments& in) {
    const std::int64_t channels = channel_count(in[0]);
    const std::int64_t before = std::min((size - 1) / 2, channels);
    const std::int64_t after = std::min(size / 2, channels);
    Paddings widths(in[0].rank());
    widths[1] = {before, after};
    const Tensor x = with_room_for_powers(in[0]);
    const Tensor squares = pad(square(x), widths);
    Tensor total = slice(squares, 1, 0, channels);
    for (std::int64_t first = 1; first <= before + after; ++first)
      total += slice(squares, 1, first, first + channels);
    return narrowed(x * pow(bias + std::move(total) * (alpha / static_cast<double>(size)), -beta),
                    in[0].dtype());
  };
}

}  // namespace

std::span<const OpSpec> normalization_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"BatchNormalization", "xxxff", arithmetic, build_batch_norm, 5},
      {"GroupNormalization", "xxx", composite, build_group_norm},
      {"InstanceNormalization", "xxx", composite, build_instance_norm},
      {"LRN", "x", composite, build_local_response_norm},
      {"LayerNormalization", "xx|x", arithmetic, build_layer_norm, 3},
      {"LpNormalization", "x", composite, build_lp_norm},
      {"MeanVarianceNormalization", "x", composite, build_mean_variance_norm},
      {"RMSNormalization", "xx", arithmetic, build_rms_norm},
  };
  return table;
}

}  // namespace tape::detail::importer
