#include "ops/matmul.h"
#include "tape/core/thresholds.h"
#include "tape/nn/layer_builder.h"

namespace tape {
namespace detail {
namespace {

constexpr std::int64_t lstm_gates = 4;

std::shared_ptr<LayerCore> make_lstm(std::int64_t in, std::int64_t hidden, Rng& rng,
                                     const nn::LayerOptions& options, Location where) {
  LayerBuilder layer("Lstm", "lstm", options, where, &rng);
  check_count("in", in);
  check_count("hidden", hidden);
  const std::int64_t width = checked_multiply(lstm_gates, hidden);
  layer.add_glorot_uniform("kernel", {in, width});
  layer.add_orthogonal("recurrent_kernel", hidden, width);
  // The forget gate starts open.
  layer.add("bias", pad(ones({hidden}, options.dtype), {{hidden, 2 * hidden}}));
  return layer.finish();
}

}  // namespace
}  // namespace detail

namespace nn {

Lstm::Lstm(detail::Integer in, detail::Integer hidden, Rng& rng, const LayerOptions& options,
           detail::Location where)
    : Layer(detail::make_lstm(in, hidden, rng, options, where)) {}

Tensor Lstm::operator()(Operand batch_time_features) const {
  using namespace detail;
  const LayerCall call(*this, batch_time_features);
  const Variable& kernel = call.variable(0);
  const Tensor& x = layer_input(batch_time_features, kernel.shape()[0], kernel);
  if (x.rank() != 3) fail("the input has shape {}, but must be [batch, time, features]", x.shape());
  // Every step reads it, so it is widened once if that takes little memory.
  Tensor recurrent_kernel = call.variable(1);
  if (recurrent_kernel.size() <= thresholds.most_widened_elements)
    recurrent_kernel = widened(recurrent_kernel);
  const std::int64_t hidden = recurrent_kernel.dim(0);

  // The input's share of the gates is one product for all steps.
  const Tensor drive = wide_matmul(x, kernel) + widened(call.variable(2));
  if (x.dim(1) == 0) return call.result(narrowed(wide_matmul(drive, transpose(recurrent_kernel)), x.dtype()));

  Tensor output = filled(spec_of(drive).with(Shape{x.dim(0), hidden}), 0);
  Tensor cell = output;
  Tensors outputs;
  for (const Tensor& step : unstack(drive, 1)) {
    const Tensors gates = split(wide_matmul(output, recurrent_kernel) + step, lstm_gates, 1);
    cell = sigmoid(gates[1]) * cell + sigmoid(gates[0]) * tanh(gates[2]);
    output = sigmoid(gates[3]) * tanh(cell);
    outputs.push_back(output);
  }
  return call.result(narrowed(stack(outputs, 1), x.dtype()));
}

}  // namespace nn
}  // namespace tape
