#include "ops/layer_norm.h"
#include "ops/moments.h"
#include "ops/shortcuts.h"
#include "tape/nn/layer_builder.h"

namespace tape {
namespace detail {
namespace {

constexpr LayerKind layer_norm_kind{
    .name = "LayerNorm", .default_key = "layer_norm", .bias = true, .epsilon = true};
constexpr LayerKind rms_norm_kind{.name = "RmsNorm", .default_key = "rms_norm", .epsilon = true};
constexpr LayerKind group_norm_kind{
    .name = "GroupNorm", .default_key = "group_norm", .bias = true, .epsilon = true};
constexpr LayerKind batch_norm_kind{
    .name = "BatchNorm", .default_key = "batch_norm", .bias = true, .epsilon = true, .momentum = true};

Tensor scaled_and_biased(Tensor wide, const Tensor& scale, const LayerCall& call) {
  if (!call.options().bias) return std::move(wide) * scale;
  return multiply_add(std::move(wide), scale, widened(call.variable(1)));
}

// The two modes read the variables in different orders, so recompute notices a layer that was frozen or
// thawed between its two runs.
struct BatchNormRun {
  const LayerCall& call;
  bool biased = call.options().bias;
  double epsilon = call.options().epsilon.value_or(1e-3), momentum = call.options().momentum.value_or(0.99);
  Variable gamma = call.variable(0);
  Variable moving_mean = call.variable(biased ? 2 : 1), moving_variance = call.variable(biased ? 3 : 2);

  Tensor with_moving_statistics(const Tensor& x) const {
    const Tensor center = moving_mean;
    const Tensor scale = widened(gamma) * rsqrt(moving_variance + epsilon);
    // The derivative of a subtraction would negate the whole gradient, and only then sum it.
    return call.result(narrowed(scaled_and_biased(widened(x) + -center, scale, call), x.dtype()));
  }

  Tensor with_batch_statistics(const Tensor& x) const {
    Dims leading;
    for (int axis = 0; axis + 1 < x.rank(); ++axis) leading.push_back(axis);
    Moments batch(widened(x), leading);
    const Tensor scale = widened(gamma);
    const Tensor offset = biased ? widened(call.variable(1)) : constant(0, spec_of(scale));
    Tensor output = call.result(narrowed(batch.take_normalized(epsilon, scale, offset), x.dtype()));

    const NoRecording unrecorded;
    StateWrites writes;
    const auto move_towards = [&](const Variable& moving, const Tensor& target) {
      writes.add(moving, moving * momentum + reshape(target, moving.shape()) * (1 - momentum));
    };
    move_towards(moving_mean, batch.mean());
    move_towards(moving_variance, batch.variance());
    writes.commit();
    return output;
  }
};

}  // namespace
}  // namespace detail

namespace nn {

LayerNorm::LayerNorm(detail::Integer features, const LayerOptions& options, detail::Location where)
    : Module(detail::layer_norm_kind, options) {
  using namespace detail;
  const LayerBuilder builder(layer_norm_kind, options, where);
  check_count("features", features);
  add_variable("gamma", builder.filled({features}, 1));
  if (options.bias) add_variable("beta", builder.filled({features}, 0));
}

Tensor LayerNorm::operator()(Operand x) const {
  using namespace detail;
  const LayerCall call(*this, x);
  const Variable& gamma = call.variable(0);
  const Tensor& input = layer_input(x, gamma.shape()[0], gamma);
  Tensor rows = normalized_rows(widened(input), call.options().epsilon.value_or(1e-5));
  return call.result(narrowed(scaled_and_biased(std::move(rows), widened(gamma), call), input.dtype()));
}

RmsNorm::RmsNorm(detail::Integer features, const LayerOptions& options, detail::Location where)
    : Module(detail::rms_norm_kind, options) {
  using namespace detail;
  const LayerBuilder builder(rms_norm_kind, options, where);
  check_count("features", features);
  add_variable("scale", builder.filled({features}, 1));
}

Tensor RmsNorm::operator()(Operand x) const {
  const detail::LayerCall call(*this, x);
  const Variable& scale = call.variable(0);
  return call.result(rms_norm(detail::layer_input(x, scale.shape()[0], scale), scale,
                              call.options().epsilon.value_or(1e-6)));
}

GroupNorm::GroupNorm(detail::Integer groups, detail::Integer channels, const LayerOptions& options,
                     detail::Location where)
    : Module(detail::group_norm_kind, options), groups_(groups) {
  using namespace detail;
  const LayerBuilder builder(group_norm_kind, options, where);
  check_count("groups", groups);
  check_count("channels", channels);
  if (channels % groups != 0) fail("{} channels do not divide into {} groups", channels, groups);
  add_variable("gamma", builder.filled({channels}, 1));
  if (options.bias) add_variable("beta", builder.filled({channels}, 0));
}

Tensor GroupNorm::operator()(Operand x) const {
  using namespace detail;
  const LayerCall call(*this, x);
  const Variable& gamma = call.variable(0);
  const Tensor& input = layer_input(x, gamma.shape()[0], gamma);
  if (input.rank() < 2) fail("the input has shape {}, but must be [batch, ..., channels]", input.shape());
  // Each group becomes a row: its channels, one after another.
  const std::int64_t batch = input.dim(0), channels = input.dim(-1);
  const std::int64_t pixels = extent_product(input.shape(), 1, input.rank() - 1);
  const Tensor planes = swap_axes(reshape(widened(input), {batch, pixels, channels}), 1, 2);
  const Tensor rows = normalized_rows(reshape(planes, {batch, groups_, channels / groups_ * pixels}),
                                      call.options().epsilon.value_or(1e-5));
  // The reshape transposes them back, which is quicker alone than inside arithmetic.
  Tensor scaled =
      scaled_and_biased(reshape(swap_axes(reshape(rows, planes.shape()), 1, 2), {batch * pixels, channels}),
                        widened(gamma), call);
  return call.result(narrowed(reshape(std::move(scaled), input.shape()), input.dtype()));
}

BatchNorm::BatchNorm(detail::Integer features, const LayerOptions& options, detail::Location where)
    : Module(detail::batch_norm_kind, options) {
  using namespace detail;
  const LayerBuilder builder(batch_norm_kind, options, where);
  check_count("features", features);
  add_variable("gamma", builder.filled({features}, 1));
  if (options.bias) add_variable("beta", builder.filled({features}, 0));
  // In 16 bits, a step of 1% towards the batch's statistics would be lost to rounding.
  add_variable("moving_mean", zeros({features}, compute_dtype(options.dtype)), false);
  add_variable("moving_variance", ones({features}, compute_dtype(options.dtype)), false);
}

Tensor BatchNorm::operator()(Operand x, Mode mode) const {
  using namespace detail;
  const LayerCall call(*this, x);
  const BatchNormRun run{call};
  const Tensor& input = layer_input(x, run.gamma.shape()[0], run.gamma);
  const bool frozen = is_frozen(run.moving_mean);
  // An empty batch has no statistics.
  const bool learns = mode == Mode::training && !frozen && input.size() > 0;
  return learns ? run.with_batch_statistics(input) : run.with_moving_statistics(input);
}

}  // namespace nn
}  // namespace tape
