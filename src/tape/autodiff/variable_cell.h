#pragma once

#include <atomic>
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
  std::atomic<int> frozen_layers = 0;  // that contain it; one may be destroyed on any thread
};

// What a cell stores for `value`. A view is copied, so that a variable never keeps a larger buffer alive.
Tensor cell_value(const Tensor& value);

}  // namespace tape::detail
