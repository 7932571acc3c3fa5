#include "ops/conv.h"
#include "tape/nn/layer_builder.h"

namespace tape {
namespace detail {
namespace {

std::shared_ptr<LayerCore> make_conv2d(std::int64_t in, std::int64_t out, Size2d window, Rng& rng,
                                       const ConvOptions& convolution, const nn::LayerOptions& options,
                                       Location where) {
  LayerBuilder layer("Conv2d", "conv2d", options, where, &rng);
  check_count("in", in);
  check_count("out", out);
  for (const auto& [name, size] : {std::pair{"the window", window},
                                   {"strides", convolution.strides},
                                   {"dilations", convolution.dilations}}) {
    if (size.height() < 1 || size.width() < 1)
      fail("{} must be at least 1, but got {} by {}", name, size.height(), size.width());
  }
  layer.add_glorot_uniform("kernel", {window.height(), window.width(), in, out});
  layer.add_filled("bias", {out}, 0);
  return layer.finish();
}

}  // namespace
}  // namespace detail

namespace nn {

Conv2d::Conv2d(detail::Integer in, detail::Integer out, Size2d window, Rng& rng, ConvOptions convolution,
               const LayerOptions& options, detail::Location where)
    : Layer(detail::make_conv2d(in, out, window, rng, convolution, options, where)),
      convolution_(convolution) {}

Tensor Conv2d::operator()(Operand nhwc) const {
  using namespace detail;
  const LayerCall call(*this, nhwc);
  const Variable& kernel = call.variable(0);
  // conv2d itself would take a multiple of the channels for groups.
  const Tensor& x = layer_input(nhwc, kernel.shape()[2], kernel);
  return call.result(narrowed(wide_conv2d(x, kernel, convolution_) + widened(call.variable(1)), x.dtype()));
}

}  // namespace nn
}  // namespace tape
