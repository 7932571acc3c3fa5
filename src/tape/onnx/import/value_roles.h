// What each value of a graph is for, told from where it goes.
#pragma once

#include "tape/onnx/import/plan.h"

namespace tape::detail::importer {

// Each is by ValueId.
struct ValueRoles {
  // A gradient can reach it from an output, and it is nowhere used as other than data.
  std::vector<bool> may_train;
  std::vector<bool> is_layer_weight;  // of a product, a convolution, a normalisation or the like
  std::vector<bool> steers;           // as in VariableUse
};

ValueRoles find_value_roles(const Plan& plan);
// For an initialiser that is no layer's weight: whether it is a few numbers or a grid, and not learned.
bool looks_like_constant(const std::string& name, const Tensor& value);

}  // namespace tape::detail::importer
