#include "ops/matmul.h"
#include "tape/nn/layer_builder.h"

namespace tape {
namespace detail {
namespace {

std::shared_ptr<LayerCore> make_multi_head_attention(std::int64_t features, std::int64_t heads, Rng& rng,
                                                     const nn::LayerOptions& options, Location where) {
  LayerBuilder layer("MultiHeadAttention", "multi_head_attention", options, where, &rng);
  check_count("features", features);
  check_count("heads", heads);
  if (features % heads != 0) fail("{} features do not divide into {} heads", features, heads);
  for (const std::string part : {"query", "key", "value"}) {
    layer.add_glorot_uniform(part + "/kernel", {features, heads, features / heads});
    layer.add_filled(part + "/bias", {heads, features / heads}, 0);
  }
  layer.add_glorot_uniform("output/kernel", {heads, features / heads, features});
  layer.add_filled("output/bias", {features}, 0);
  return layer.finish();
}

}  // namespace
}  // namespace detail

namespace nn {

MultiHeadAttention::MultiHeadAttention(detail::Integer features, detail::Integer heads, Rng& rng,
                                       const LayerOptions& options, detail::Location where)
    : Layer(detail::make_multi_head_attention(features, heads, rng, options, where)) {}

Tensor MultiHeadAttention::operator()(Operand x, AttentionOptions options) const {
  using namespace detail;
  const LayerCall call(*this, x);
  const Shape& layout = call.variable(0).shape();
  const std::int64_t features = layout[0];
  const Tensor& input = layer_input(x, features, call.variable(0));
  if (input.rank() < 2)
    fail("the input has shape {}, but must be [batch, positions, features]", input.shape());

  const auto project = [&](const Tensor& from, std::size_t part) {
    const Tensor kernel = reshape(call.variable(2 * part), {features, features});
    return wide_matmul(from, kernel) + reshape(widened(call.variable(2 * part + 1)), {features});
  };
  Dims by_head(input.shape().begin(), input.shape().end() - 1);
  by_head.push_back(layout[1]);
  by_head.push_back(layout[2]);
  const int positions_axis = input.rank() - 2;
  const auto swap_heads = [&](Operand y) {
    return swap_axes(std::move(y), positions_axis, positions_axis + 1);
  };

  const Tensor wide = widened(input);
  const Tensor query = swap_heads(reshape(project(wide, 0), by_head));
  const Tensor key = swap_heads(reshape(project(wide, 1), by_head));
  const Tensor value = swap_heads(reshape(project(wide, 2), by_head));
  if (options.mask.defined() && options.mask.rank() > 2 && options.mask.rank() <= input.rank())
    options.mask = expand_dims(options.mask, -3);
  const Tensor joined = reshape(swap_heads(attention(query, key, value, options)), input.shape());
  return call.result(narrowed(project(joined, 3), input.dtype()));
}

}  // namespace nn
}  // namespace tape
