// The layers that are one table of weights: Dense and Embedding.
#include "tape/nn/layer_builder.h"

namespace tape {
namespace detail {
namespace {

std::shared_ptr<LayerCore> make_dense(std::int64_t in, std::int64_t out, Rng& rng,
                                      const nn::LayerOptions& options, Location where) {
  LayerBuilder layer("Dense", "dense", options, where, &rng);
  check_count("in", in);
  check_count("out", out);
  layer.add_glorot_uniform("kernel", {in, out});
  layer.add_filled("bias", {out}, 0);
  return layer.finish();
}

std::shared_ptr<LayerCore> make_embedding(std::int64_t rows, std::int64_t features, Rng& rng,
                                          const nn::LayerOptions& options, Location where) {
  LayerBuilder layer("Embedding", "embedding", options, where, &rng);
  check_count("rows", rows);
  check_count("features", features);
  layer.add_uniform("embeddings", {rows, features}, 0.05);
  return layer.finish();
}

}  // namespace
}  // namespace detail

namespace nn {

Dense::Dense(detail::Integer in, detail::Integer out, Rng& rng, const LayerOptions& options,
             detail::Location where)
    : Layer(detail::make_dense(in, out, rng, options, where)) {}

Tensor Dense::operator()(Operand x) const {
  const detail::LayerCall call(*this, x);
  const Variable& kernel = call.variable(0);
  return call.result(linear(detail::layer_input(x, kernel.shape()[0], kernel), kernel, call.variable(1)));
}

Embedding::Embedding(detail::Integer rows, detail::Integer features, Rng& rng, const LayerOptions& options,
                     detail::Location where)
    : Layer(detail::make_embedding(rows, features, rng, options, where)) {}

Tensor Embedding::operator()(Operand ids) const {
  const detail::LayerCall call(*this, ids);
  return call.result(gather(call.variable(0), ids));
}

}  // namespace nn
}  // namespace tape
