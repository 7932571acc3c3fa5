#pragma once

#include "kernels/common/kernel_rules.h"
#include "tape/core/allocator.h"

namespace tape::detail::cpu {

// Indices, checked and turned into element offsets. The tensor that they address is seen as
// [outer axes, indexed axes, inner axes], and each offset is a position on the indexed axes.
class ResolvedIndices {
 public:
  // Throws IndexError for the first bad index.
  ResolvedIndices(const Shape& shape, const Strides& strides, const View& indices, Indexing indexing);

  // Writes, for each index, the position of the last one that equals it.
  void find_last_duplicates(std::int64_t* last) const;

  int first_axis = 0;
  int last_axis = 0;
  std::int64_t count;
  Scratch<std::int64_t> offsets;
};

}  // namespace tape::detail::cpu
