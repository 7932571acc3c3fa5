#pragma once

#include <string>

#include "tape/core/tensor_impl.h"

namespace tape::detail {

// What copies of a Variable share.
struct VariableCell {
  // No tape knows this tensor and no user holds it: reads are aliases of it. So its buffer is written in
  // place exactly when no snapshot is alive.
  Tensor value;
  TensorSpec spec;  // a copy, so that references to it survive assignments
  std::uint64_t identity = new_identity();
  std::string name;
  bool trainable = true;
};

}  // namespace tape::detail
