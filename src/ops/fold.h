#pragma once

#include "ops/support.h"

namespace tape::detail {

// Makes the examples of a vmap part of one axis, inside each of its `groups`. So an op takes them all, and
// its shared operand is not repeated.
struct Fold {
  int axis;
  std::int64_t groups = 1;

  Tensor in(const Tensor& examples) const;
  // Of `count` examples of shape `one`.
  Shape shape(const Shape& one, std::int64_t count) const;
  Tensor out(Tensor folded, const Shape& one, std::int64_t count) const;
};

}  // namespace tape::detail
