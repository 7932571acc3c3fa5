#include "tape/nn/layer_builder.h"

#include <cmath>
#include <numeric>

namespace tape::detail {

LayerBuilder::LayerBuilder(const LayerKind& kind, const nn::LayerOptions& options, Location where, Rng* rng)
    : call_(kind.name, where),
      dtype_(options.dtype),
      callers_rng_(rng),
      rng_(rng != nullptr ? *rng : Rng(0)) {
  if (!is_float(dtype_)) fail("a layer's dtype must be a float, but is {}", dtype_);
  check_layer_options(kind, options);
}

Tensor LayerBuilder::glorot_uniform(const Shape& shape) {
  const double field = std::accumulate(shape.begin(), shape.end() - 2, 1.0, std::multiplies<double>());
  const double fans = field * (static_cast<double>(shape[-2]) + static_cast<double>(shape[-1]));
  return uniform(shape, std::sqrt(6 / fans));
}

// Gram-Schmidt on normal rows gives the distribution of Keras' QR with its signs fixed. It runs on the host,
// so that the bits depend on neither the device nor the count of threads.
Tensor LayerBuilder::orthogonal(std::int64_t rows, std::int64_t columns) {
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
  return cast(from_span(matrix, {rows, columns}), dtype_);
}

Tensor plus_bias(Tensor wide, const LayerCall& call, std::size_t position) {
  return call.options().bias ? std::move(wide) + widened(call.variable(position)) : std::move(wide);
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
