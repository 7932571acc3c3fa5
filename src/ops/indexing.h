// The gather and the scatter that all indexed ops, and their gradients, come down to.
#pragma once

#include "ops/support.h"

namespace tape::detail {

inline constexpr Indexing by_rows{Indexing::Kind::slices, 0};
inline constexpr Indexing by_coordinates{Indexing::Kind::coordinates, 0};

// The shape of what `indices` pick from `shape`: a gather's result, or a scatter's updates.
Shape picked_shape(const Shape& shape, const TensorSpec& indices, Indexing indexing);

Tensor gather_by(Indexing indexing, const Tensor& x, const Tensor& indices);
// If base can be reused, it costs only the size of the updates, and so does its gradient.
Tensor scatter(Combine combine, Indexing indexing, Operand base, const Tensor& indices,
               const Tensor& updates);
// A maximum by rows into a constant base, which takes no part in ties.
Tensor scatter_max_into_constant(Tensor base, const Tensor& rows, const Tensor& updates);

}  // namespace tape::detail
