// How a kernel of linear algebra finds its matrices, and shares them out among threads.
#pragma once

#include "kernels/cpu/linalg/submatrix.h"
#include "kernels/cpu/strided.h"
#include "tape/core/allocator.h"
#include "tape/core/linear_algebra.h"

namespace tape::detail::cpu {

// The matrices of a view, broadcast to the batch of `like`.
template <class T>
class MatrixBatch {
 public:
  explicit MatrixBatch(const View& x) : MatrixBatch(x, x) {}
  MatrixBatch(const View& x, const View& like)
      : first_{x.as<T>(), x.shape[-2], x.shape[-1], x.strides[x.rank() - 2], x.strides[x.rank() - 1]},
        listed_(x.rank() > 2 && (!x.dense || (&x != &like && batch_shape(x) != batch_shape(like)))),
        step_(x.rank() > 2 ? first_.rows * first_.columns : 0),
        offsets_(listed_ ? extent_product(like.shape, 0, like.rank() - 2) : 0) {
    if (x.dense) first_ = {first_.data, first_.rows, first_.columns, first_.columns};
    if (!listed_) return;
    const Shape batch = batch_shape(like);
    list_offsets(batch, broadcast_strides(batch_shape(x), x.strides, batch), 0, rank_of(batch),
                 offsets_.data());
  }

  Submatrix<T> operator[](std::int64_t i) const {
    Submatrix<T> matrix = first_;
    matrix.data += listed_ ? offsets_[i] : i * step_;
    return matrix;
  }

 private:
  Submatrix<T> first_;
  bool listed_;
  std::int64_t step_;
  Scratch<std::int64_t> offsets_;
};

struct MatrixCost {
  std::int64_t depth;        // multiplications for each element
  std::int64_t doubles = 0;  // that are taken from the bench
};

// Calls body(i, bench) for each matrix of `like`. With too few to go round, each is threaded inside instead.
// The memory is taken on this thread, so that what is in use does not depend on timing.
template <class Body>
void each_matrix(const View& like, MatrixCost cost, const Body& body) {
  constexpr std::int64_t overhead_depth = 32;
  const std::int64_t count = extent_product(like.shape, 0, like.rank() - 2);
  const std::int64_t side = std::max(like.shape[-2], like.shape[-1]);
  const std::int64_t work = product_work(like.size, cost.depth + overhead_depth);
  const std::int64_t parts = count > 1 && count >= available_threads() ? parallel_parts(count, work) : 1;
  const std::int64_t block_bytes = divide_up(cost.doubles, 8) * 64;
  const std::int64_t product_bytes =
      side <= thresholds.plain_pivot_columns
          ? 0
          : (parts == 1 ? available_threads() : 1) *
                simd().gemm_workspace({DType::float64, side, side, side, {}, {}, nullptr, side});
  const Scratch<std::byte> memory(checked_multiply(parts, block_bytes + product_bytes));
  parallel_for(parts, work, [&](std::int64_t first_part, std::int64_t last_part) {
    std::byte* const own = memory.data() + first_part * (block_bytes + product_bytes);
    const Workbench bench({own, own + block_bytes}, {own + block_bytes, own + block_bytes + product_bytes});
    const std::int64_t last = part_start(count, parts, last_part);
    for (std::int64_t i = part_start(count, parts, first_part); i < last; ++i) body(i, bench);
  });
}

}  // namespace tape::detail::cpu
