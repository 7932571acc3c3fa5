// Reading einsum's equation.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "tape/api/tensor.h"

namespace tape::detail {

// One for each axis: a letter's code, or for the axes under `...`, -1 for the last, -2 for the one before it.
using AxisLabels = std::vector<int>;

struct EinsumEquation {
  std::vector<AxisLabels> inputs;
  AxisLabels output;
};

// Checks the equation against the operands' count and ranks.
EinsumEquation parse_einsum(std::string_view equation, std::span<const Tensor> operands);

}  // namespace tape::detail
