// Conversion to any of ONNX's element types, as its Cast does it.
#pragma once

#include "tape/onnx/import/op.h"

namespace tape::detail::importer {

// For floats of up to 8 bits.
struct SmallFloatRules {
  bool saturates = true;
  std::string_view rounding = "up";  // to a power of two: "up", "down" or "nearest"
};

// An integer that does not fit loses its high bits, where cast() saturates.
Tensor converted(const Tensor& x, const ElementFormat& to, const SmallFloatRules& rules = {});

}  // namespace tape::detail::importer
