// What the stock layers share: their initialisers, and the checks of their arguments.
#pragma once

#include "ops/support.h"
#include "tape/nn/layer_core.h"

namespace tape::detail {

// Checks a new layer's options, and makes its first values. The caller's generator moves on only in finish(),
// so a constructor that throws leaves it alone.
class LayerBuilder : Pinned {
 public:
  LayerBuilder(const LayerKind& kind, const nn::LayerOptions& options, Location where, Rng* rng = nullptr);

  Tensor filled(const Shape& shape, double value) const { return full(shape, value, dtype_); }
  Tensor uniform(const Shape& shape, double limit) { return rng_.uniform(shape, -limit, limit, dtype_); }
  // The last two axes are inputs and outputs, and any before them count towards both fans.
  Tensor glorot_uniform(const Shape& shape);
  // Orthonormal rows, of which there may be no more than columns.
  Tensor orthogonal(std::int64_t rows, std::int64_t columns);
  void finish() const { *callers_rng_ = rng_; }

 private:
  Call call_;
  DType dtype_;
  Rng* callers_rng_;
  Rng rng_;
};

// The operand's tensor, which must end in an axis of `features` and have the dtype of the layer's `weights`.
const Tensor& layer_input(Operand& x, std::int64_t features, const Variable& weights);

// `wide` plus the layer's variable at `position`, unless the layer has no bias.
Tensor plus_bias(Tensor wide, const LayerCall& call, std::size_t position);

}  // namespace tape::detail
