#include "ops/fold.h"

namespace tape::detail {

Tensor Fold::in(const Tensor& examples) const {
  const Shape one = dims_from(examples.shape(), 1);
  Dims extents = dims_of(with_extent(examples.shape(), axis + 1, one[axis] / groups));
  extents.insert_at(axis + 1, groups);
  return reshape(move_axes(reshape(examples, extents), 0, axis + 1), shape(one, examples.dim(0)));
}

Shape Fold::shape(const Shape& one, std::int64_t count) const {
  return with_extent(one, axis, checked_multiply(one[axis], count));
}

Tensor Fold::out(Tensor folded, const Shape& one, std::int64_t count) const {
  Dims extents = dims_of(with_extent(one, axis, one[axis] / groups));
  extents.insert_at(axis, count);
  extents.insert_at(axis, groups);
  return reshape(move_axes(reshape(std::move(folded), extents), axis + 1, 0), joined({count}, dims_of(one)));
}

}  // namespace tape::detail
