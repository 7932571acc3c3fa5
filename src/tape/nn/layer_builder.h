// What the built-in layers share: their initialisers, and the checks of their arguments.
#pragma once

#include "ops/support.h"
#include "tape/nn/layer_core.h"
#include "tape/optim/optimizer_core.h"

namespace tape::detail {

// Collects a new layer's variables. The caller's generator moves on only in finish(), so a constructor that
// throws leaves it alone.
class LayerBuilder : Pinned {
 public:
  LayerBuilder(const char* kind, const char* default_key, const nn::LayerOptions& options, Location where,
               Rng* rng = nullptr);

  void add(const std::string& key, Tensor value, bool trainable = true);
  void add_filled(const std::string& key, const Shape& shape, double value);
  void add_uniform(const std::string& key, const Shape& shape, double limit);
  // The last two axes are inputs and outputs, and any before them count towards both fans.
  void add_glorot_uniform(const std::string& key, const Shape& shape);
  // Orthonormal rows, of which there may be no more than columns.
  void add_orthogonal(const std::string& key, std::int64_t rows, std::int64_t columns);
  void add_generator(const std::string& key);
  std::shared_ptr<LayerCore> finish();

 private:
  Call call_;
  const char* kind_;
  const char* default_key_;
  const nn::LayerOptions& options_;
  Rng* callers_rng_;
  Rng rng_;
  LayerContents contents_;
};

// The operand's tensor, which must end in an axis of `features` and have the dtype of the layer's `weights`.
const Tensor& layer_input(Operand& x, std::int64_t features, const Variable& weights);

}  // namespace tape::detail
