#pragma once

#include "tape/core/backend.h"

namespace tape::detail::cpu {

// Many tiny matrices, or many short rows times one tiny matrix. It gives false, and does nothing, if the
// operands do not suit it. No extent is 0.
bool multiplied_as_tiny(const View& a, const View& b, const View& out);

}  // namespace tape::detail::cpu
