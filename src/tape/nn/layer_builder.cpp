#include "tape/nn/layer_builder.h"

#include <cmath>
#include <numeric>

namespace tape::detail {

LayerBuilder::LayerBuilder(const char* kind, const char* default_key, const nn::LayerOptions& options,
                           Location where, Rng* rng)
    : call_(kind, where),
      kind_(kind),
      default_key_(default_key),
      options_(options),
      callers_rng_(rng),
      rng_(rng != nullptr ? *rng : Rng(0)) {
  if (!is_float(options.dtype)) fail("a layer's dtype must be a float, but is {}", options.dtype);
}

void LayerBuilder::add(const std::string& key, Tensor value, bool trainable) {
  const std::string owner = options_.name.empty() ? default_key_ : options_.name;
  contents_.variables.push_back({key, Variable(std::move(value), {owner + "/" + key, trainable})});
}

void LayerBuilder::add_filled(const std::string& key, const Shape& shape, double value) {
  add(key, full(shape, value, options_.dtype));
}

void LayerBuilder::add_uniform(const std::string& key, const Shape& shape, double limit) {
  add(key, rng_.uniform(shape, -limit, limit, options_.dtype));
}

void LayerBuilder::add_glorot_uniform(const std::string& key, const Shape& shape) {
  const double field = std::accumulate(shape.begin(), shape.end() - 2, 1.0, std::multiplies<double>());
  const double fans = field * (static_cast<double>(shape[-2]) + static_cast<double>(shape[-1]));
  add_uniform(key, shape, std::sqrt(6 / fans));
}

// Gram-Schmidt on normal rows gives the distribution of Keras' QR with its signs fixed. It runs on the host,
// so that the bits depend on neither the device nor the count of threads.
void LayerBuilder::add_orthogonal(const std::string& key, std::int64_t rows, std::int64_t columns) {
  std::vector<double> matrix = rng_.normal({rows, columns}, DType::float64).to_vector<double>();
  const auto dot = [&](const double* a, const double* b) {
    return std::transform_reduce(a, a + columns, b, 0.0);
  };
  for (double* row = matrix.data(); row != matrix.data() + matrix.size(); row += columns) {
    for (const double* earlier = matrix.data(); earlier != row; earlier += columns) {
      const double overlap = dot(row, earlier);
      for (std::int64_t i = 0; i < columns; ++i) row[i] -= overlap * earlier[i];
    }
    const double length = std::sqrt(dot(row, row));
    for (std::int64_t i = 0; i < columns; ++i) row[i] /= length;
  }
  add(key, cast(from_span(matrix, {rows, columns}), options_.dtype));
}

void LayerBuilder::add_generator(const std::string& key) {
  contents_.generators.push_back({key, std::make_shared<Rng>(rng_.split())});
}

std::shared_ptr<LayerCore> LayerBuilder::finish() {
  auto core = std::make_shared<LayerCore>(kind_, default_key_, options_.name, std::move(contents_));
  if (callers_rng_ != nullptr) *callers_rng_ = rng_;
  return core;
}

const Tensor& layer_input(Operand& x, std::int64_t features, const Variable& weights) {
  const Tensor& input = tensor_of(x);
  if (input.rank() == 0 || input.dim(-1) != features) {
    fail("the input has shape {}, but '{}' of shape {} needs a last axis of {}", input.shape(),
         weights.name(), weights.shape(), features);
  }
  if (input.dtype() != weights.dtype())
    fail("the input is {}, but the layer is {}; convert with cast", input.dtype(), weights.dtype());
  return input;
}

}  // namespace tape::detail
