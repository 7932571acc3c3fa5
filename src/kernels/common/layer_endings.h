#pragma once

#include "kernels/common/element_ops.h"

namespace tape::detail {

// What a FusedLayer can end with. The bounds of a clip are numbers.
inline constexpr std::array layer_ending_ops = {ElementOp::add,  ElementOp::subtract, ElementOp::multiply,
                                                ElementOp::relu, ElementOp::clip,     ElementOp::leaky_relu};

}  // namespace tape::detail
