#pragma once

#include "kernels/common/kernel_rules.h"
#include "tape/core/allocator.h"
#include "tape/core/dense_input.h"

namespace tape::detail::cpu {

// The indices of Indexing::Kind::elements, as offsets into a tensor of that shape and those strides.
class ElementOffsets {
 public:
  ElementOffsets(const Shape& shape, const Strides& strides, const View& indices, int axis);

  // Calls body(i, offset) for the indices [first, last). Throws IndexError at the first bad one.
  template <class Body>
  void for_each(std::int64_t first, std::int64_t last, const Body& body) const {
    indices_->dtype == DType::int32 ? for_each_of<std::int32_t>(first, last, body)
                                    : for_each_of<std::int64_t>(first, last, body);
  }

  const std::int64_t count;
  const std::int64_t groups;  // equal runs of the indices, of which no two share an offset

 private:
  template <class Index, class Body>
  void for_each_of(std::int64_t first, std::int64_t last, const Body body) const {
    // Local copies, which the body's stores cannot be taken to change.
    const Index* values = indices_->as<Index>();
    const std::int64_t width = indices_->shape[line_axis_];
    const std::int64_t bound = bound_;
    const auto each_line = [&](auto index_step, auto line_step) {
      for (std::int64_t line = first / width; first < last; ++line) {
        std::int64_t offset = line_offsets_[line] + (first - line * width) * line_step;
        const std::int64_t end = std::min(last, (line + 1) * width);
#pragma GCC unroll 2
        for (; first < end; ++first, offset += line_step) {
          const std::int64_t value = values[first];
          if (static_cast<std::uint64_t>(value) >= static_cast<std::uint64_t>(bound))
            fail_index(indices_->shape, first, value, bound);
          body(first, offset + value * index_step);
        }
      }
    };
    if (index_step_ == 1 && line_step_ == 0)
      return each_line(std::integral_constant<int, 1>(), std::integral_constant<int, 0>());
    each_line(index_step_, line_step_);
  }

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

  // Calls body(i, offset) for the indices [first, last).
  template <class Body>
  void for_each(std::int64_t first, std::int64_t last, const Body body) const {
    for (const std::int64_t* own = offsets.data(); first < last; ++first) body(first, own[first]);
  }
  // Writes, for each index, the position of the last one that equals it.
  void find_last_duplicates(std::int64_t* last) const;

  int first_axis = 0;
  int last_axis = 0;
  std::int64_t count;
  Scratch<std::int64_t> offsets;
};

}  // namespace tape::detail::cpu
