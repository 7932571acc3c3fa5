// The gather and the scatter that all indexed ops, and their gradients, come down to.
#pragma once

#include "ops/support.h"

namespace tape::detail {

inline constexpr Indexing by_rows{Indexing::Kind::slices, 0};
inline constexpr Indexing by_coordinates{Indexing::Kind::coordinates, 0};

// The shape of what `indices` pick from `shape`: a gather's result, or a scatter's updates.
Shape picked_shape(const Shape& shape, const TensorSpec& indices, Indexing indexing);

// For indices that differ between the examples of a vmap. Each becomes coordinates whose first is its
// example, so the kernel checks it against the bounds of that example alone.
class IndicesOfExamples {
 public:
  // Not for Indexing::Kind::elements, which needs only one more axis.
  IndicesOfExamples(const Tensor& indices, Indexing indexing);

  const Tensor& coordinates() const { return coordinates_; }
  // The coordinates address the leading axes. These put the indexed axes, or those of the indices, there.
  Tensor source_in(const Tensor& x) const { return move_axes(x, first_, 1, depth_); }
  Tensor source_out(Tensor x) const { return move_axes(std::move(x), 1, first_, depth_); }
  Tensor picked_in(const Tensor& x) const { return move_axes(x, first_, 1, coordinates_.rank() - 2); }
  Tensor picked_out(Tensor x) const { return move_axes(std::move(x), 1, first_, coordinates_.rank() - 2); }
  bool moves_axes() const { return first_ > 1; }

 private:
  Tensor coordinates_;
  int first_, depth_;  // the indexed axes
};
inline Indexing of_each_example(Indexing indexing) { return {indexing.kind, indexing.axis + 1}; }

Tensor gather_by(Indexing indexing, const Tensor& x, const Tensor& indices);
// If base can be reused, it costs only the size of the updates, and so does its gradient.
Tensor scatter(Combine combine, Indexing indexing, Operand base, const Tensor& indices,
               const Tensor& updates);
// For each index into `shape`, the flat position of the last index that equals it.
Tensor last_duplicates(const Shape& shape, Indexing indexing, const Tensor& indices);
// A maximum by rows into a constant base, which takes no part in ties.
Tensor scatter_max_into_constant(Tensor base, const Tensor& rows, const Tensor& updates);

}  // namespace tape::detail
