// Products that are bound by memory, and have loops of their own. Each gives false, and does nothing, if the
// operands do not suit it. No extent is 0.
#pragma once

#include "tape/core/backend.h"

namespace tape::detail::cpu {

// Many tiny matrices, or many short rows times one tiny matrix.
bool multiplied_as_tiny(const View& a, const View& b, const View& out);
// One row times a matrix of 16-bit floats, or such a matrix times one column.
bool multiplied_as_half_vector(Backend& backend, const View& a, const View& b, const View& out);

}  // namespace tape::detail::cpu
