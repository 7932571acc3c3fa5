#include "ops/moments.h"
#include "tape/autodiff/variable_cell.h"
#include "tape/nn/layer_builder.h"

namespace tape {
namespace detail {
namespace {

constexpr double batch_norm_momentum = 0.99;
constexpr double batch_norm_epsilon = 1e-3;

void add_gamma_and_beta(LayerBuilder& layer, std::int64_t features) {
  check_count("features", features);
  layer.add_filled("gamma", {features}, 1);
  layer.add_filled("beta", {features}, 0);
}

std::shared_ptr<LayerCore> make_layer_norm(std::int64_t features, const nn::LayerOptions& options,
                                           Location where) {
  LayerBuilder layer("LayerNorm", "layer_norm", options, where);
  add_gamma_and_beta(layer, features);
  return layer.finish();
}

// In 16 bits, a step of 1% towards the batch's statistics would be lost to rounding.
std::shared_ptr<LayerCore> make_batch_norm(std::int64_t features, const nn::LayerOptions& options,
                                           Location where) {
  LayerBuilder layer("BatchNorm", "batch_norm", options, where);
  add_gamma_and_beta(layer, features);
  layer.add("moving_mean", zeros({features}, compute_dtype(options.dtype)), false);
  layer.add("moving_variance", ones({features}, compute_dtype(options.dtype)), false);
  return layer.finish();
}

// The two modes read the variables in different orders, so recompute notices a layer that was frozen or
// thawed between its two runs.
struct BatchNormRun {
  const LayerCall& call;
  Variable gamma = call.variable(0), beta = call.variable(1);
  Variable moving_mean = call.variable(2), moving_variance = call.variable(3);

  Tensor with_moving_statistics(const Tensor& x) const {
    const Tensor center = moving_mean;
    const Tensor scale = widened(gamma) * rsqrt(moving_variance + batch_norm_epsilon);
    // The derivative of a subtraction would negate the whole gradient, and only then sum it.
    return call.result(narrowed((widened(x) + -center) * scale + widened(beta), x.dtype()));
  }

  Tensor with_batch_statistics(const Tensor& x) {
    Dims leading;
    for (int axis = 0; axis + 1 < x.rank(); ++axis) leading.push_back(axis);
    const Moments batch(widened(x), leading);
    const Tensor scale = widened(gamma);
    Tensor output =
        call.result(narrowed(batch.normalized(batch_norm_epsilon, scale, widened(beta)), x.dtype()));

    const NoRecording unrecorded;
    const auto moved = [](const Variable& moving, const Tensor& target) {
      return moving * batch_norm_momentum + reshape(target, moving.shape()) * (1 - batch_norm_momentum);
    };
    const Tensor next_mean = moved(moving_mean, batch.mean());
    const Tensor next_variance = moved(moving_variance, batch.variance());
    moving_mean.assign(next_mean);
    moving_variance.assign(next_variance);
    return output;
  }
};

}  // namespace
}  // namespace detail

namespace nn {

LayerNorm::LayerNorm(detail::Integer features, const LayerOptions& options, detail::Location where)
    : Layer(detail::make_layer_norm(features, options, where)) {}

Tensor LayerNorm::operator()(Operand x) const {
  const detail::LayerCall call(*this, x);
  const Variable& gamma = call.variable(0);
  return call.result(layer_norm(detail::layer_input(x, gamma.shape()[0], gamma), gamma, call.variable(1)));
}

BatchNorm::BatchNorm(detail::Integer features, const LayerOptions& options, detail::Location where)
    : Layer(detail::make_batch_norm(features, options, where)) {}

Tensor BatchNorm::operator()(Operand x, Mode mode) const {
  using namespace detail;
  const LayerCall call(*this, x);
  BatchNormRun run{call};
  const Tensor& input = layer_input(x, run.gamma.shape()[0], run.gamma);
  const bool frozen = Access::cell(run.moving_mean).frozen_layers > 0;
  // An empty batch has no statistics.
  const bool learns = mode == Mode::training && !frozen && input.size() > 0;
  return learns ? run.with_batch_statistics(input) : run.with_moving_statistics(input);
}

}  // namespace nn
}  // namespace tape
