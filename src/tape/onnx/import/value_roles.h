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
  std::vector<bool> is_only_angle{};  // all its ways to an output lead through a Sin or a Cos
};

ValueRoles find_value_roles(const Plan& plan);
// Whether an initialiser looks like a few numbers, a grid or a list of frequencies, and not learned.
bool looks_like_constant(const std::string& name, const Tensor& value, const ValueRoles& roles, ValueId id);

}  // namespace tape::detail::importer
