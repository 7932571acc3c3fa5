// Weights that a program only reads are packed for their kernel once, until they are assigned.
#pragma once

#include "tape/core/fused_layer.h"
#include "tape/dispatch/state.h"

namespace tape::detail {

class PackedWeights {
 public:
  // All programs that read a variable alike share one copy. Nothing, if its copies would hold more than twice
  // its elements.
  static std::optional<PackedWeights> find(const Variable& variable, const FusedLayer& layer);

  bool operator==(const PackedWeights&) const = default;
  // `value` is the variable's, and dense. The result is undefined for the first call after an assignment, so
  // weights that change all the time are never packed in vain.
  Tensor of(const TensorImpl& value) const;

 private:
  explicit PackedWeights(std::shared_ptr<PackedForm> form) : form_(std::move(form)) {}

  std::shared_ptr<PackedForm> form_;  // under ProcessLock::programs
};

}  // namespace tape::detail
