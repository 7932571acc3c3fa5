#pragma once

#include "kernels/common/kernel_rules.h"
#include "tape/core/allocator.h"
#include "tape/core/dense_input.h"

namespace tape::detail::cpu {

// The indices of Indexing::Kind::elements, as offsets into a tensor of that shape and those strides.
class ElementOffsets {
 public:
  ElementOffsets(const Shape& shape, const Strides& strides, const View& indices, int axis);

  // Those of the indices [first, last). Throws IndexError for the first bad one.
  void write(std::int64_t first, std::int64_t last, std::int64_t* offsets) const;

 private:
  template <class Index>
  void write_as(std::int64_t first, std::int64_t last, std::int64_t* offsets) const;

  DenseInput indices_;
  std::int64_t bound_, index_step_;
  // A line is the last axis of the indices that is longer than 1.
  int line_axis_;
  std::int64_t line_step_;
  Scratch<std::int64_t> line_offsets_;
};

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
  std::int64_t groups = 1;  // equal runs of the indices, of which no two share an offset
  Scratch<std::int64_t> offsets;
};

}  // namespace tape::detail::cpu
