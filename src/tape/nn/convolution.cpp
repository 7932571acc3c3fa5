#include "ops/conv.h"
#include "ops/window.h"
#include "tape/nn/layer_builder.h"

namespace tape {
namespace detail {
namespace {

constexpr LayerKind conv1d_kind{.name = "Conv1d", .default_key = "conv1d", .bias = true};
constexpr LayerKind conv2d_kind{.name = "Conv2d", .default_key = "conv2d", .bias = true};

Shape checked_kernel_shape(const Dims& window, std::int64_t in, std::int64_t out,
                           const ConvNdOptions& convolution) {
  check_count("in", in);
  check_count("out", out);
  for (const PlacedAxis& axis : unplaced_window(window, convolution)) require_outward_pads(axis);
  return joined(window, {in, out});
}

Tensor run_convolution(const nn::Layer& layer, Operand& images, const ConvNdOptions& convolution) {
  const LayerCall call(layer, images);
  const Variable& kernel = call.variable(0);
  // The op itself would take a multiple of the channels for groups.
  const Tensor& x = layer_input(images, kernel.shape()[-2], kernel);
  Tensor wide = wide_convolution(rank_of(kernel.shape()) - 2, x, kernel, convolution);
  return call.result(narrowed(plus_bias(std::move(wide), call, 1), x.dtype()));
}

}  // namespace
}  // namespace detail

namespace nn {

Conv1d::Conv1d(detail::Integer in, detail::Integer out, detail::Integer window, Rng& rng,
               ConvNdOptions convolution, const LayerOptions& options, detail::Location where)
    : Module(detail::conv1d_kind, options), convolution_(std::move(convolution)) {
  using namespace detail;
  LayerBuilder builder(conv1d_kind, options, where, &rng);
  add_variable("kernel", builder.glorot_uniform(checked_kernel_shape({window}, in, out, convolution_)));
  if (options.bias) add_variable("bias", builder.filled({out}, 0));
  builder.finish();
}

Tensor Conv1d::operator()(Operand nwc) const { return detail::run_convolution(*this, nwc, convolution_); }

Conv2d::Conv2d(detail::Integer in, detail::Integer out, Size2d window, Rng& rng, ConvOptions convolution,
               const LayerOptions& options, detail::Location where)
    : Module(detail::conv2d_kind, options), convolution_(detail::for_any_axes(convolution)) {
  using namespace detail;
  LayerBuilder builder(conv2d_kind, options, where, &rng);
  add_variable("kernel", builder.glorot_uniform(
                             checked_kernel_shape({window.height(), window.width()}, in, out, convolution_)));
  if (options.bias) add_variable("bias", builder.filled({out}, 0));
  builder.finish();
}

Tensor Conv2d::operator()(Operand nhwc) const { return detail::run_convolution(*this, nhwc, convolution_); }

}  // namespace nn
}  // namespace tape
