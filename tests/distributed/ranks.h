// Every rank runs every test, in the same order. So a test uses CHECK and never REQUIRE, which could stop it
// on one rank alone.
#pragma once

#include <tape/distributed.h>

#include "support/checks.h"

namespace tape::testing {

inline const distributed::World& world() {
  static const distributed::World instance;
  return instance;
}

inline bool is_last_rank() { return world().rank() == world().size() - 1; }

// Numbers that differ between ranks, and that any rank can work out for any other.
inline Tensor data_of(int rank, const Shape& shape, DType dtype = DType::float64) {
  return cast(Rng(100 + rank).normal(shape, DType::float64) * 40, dtype);
}

inline Tensor data_of_all(const Shape& shape, DType dtype = DType::float64) {
  Tensors rows;
  for (int rank = 0; rank < world().size(); ++rank) rows.push_back(data_of(rank, shape, dtype));
  return stack(rows);
}

}  // namespace tape::testing
