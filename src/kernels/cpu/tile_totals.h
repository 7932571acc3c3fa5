// The closing reductions of a LoopNest. They are kept in float64, as those of eager code are.
#pragma once

#include "kernels/cpu/loop_tiles.h"
#include "kernels/cpu/simd.h"

namespace tape::detail::cpu {

class TileTotal {
 public:
  TileTotal(const LoopNest::Total& total, DType dtype, std::int64_t terms, const LoopTiles& tiles);

  std::int64_t size() const { return size_; }
  // Folds the reduced axes of a flat tile into `sums`, which the first tile of a task sets. `spare` is as
  // large.
  void add(const std::byte* tile, std::int64_t rows, std::int64_t columns, bool is_first, double* sums,
           double* spare) const;
  // Puts a task's sums at their place among those of all tasks, from `partials` on.
  void put(const double* sums, std::int64_t rows, std::int64_t columns, double* partials) const;
  // The same for a task that has all the terms of its sums, straight into the result.
  void put_results(double* sums, std::int64_t rows, std::int64_t columns, double* spare, std::byte* out,
                   std::int64_t offset) const;
  // `partials` has size() sums for each chunk.
  void finish(double* partials, std::int64_t chunks, std::byte* out) const;

 private:
  void narrow(double* sums, std::int64_t count, void* out) const;
  void fold(const std::byte* tile, std::int64_t rows, std::int64_t columns, double* out) const;

  std::int64_t size_;
  Reduction reduction_;
  DType dtype_;
  std::int64_t result_bytes_;
  std::int64_t terms_;
  bool across_, down_;  // whether the columns are reduced, and the rows
  std::int64_t column_step_, row_step_;
  ReduceLoop reduce_;
  ElementLoop combine_, narrow_;
};

}  // namespace tape::detail::cpu
