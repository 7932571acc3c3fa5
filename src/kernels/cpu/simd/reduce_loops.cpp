#include <algorithm>

#include "kernels/common/element_ops.h"
#include "kernels/cpu/simd/loops.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <ElementOp op, class T, class Wide>
void fold_rows(const T* x, std::int64_t rows, std::int64_t row_stride, std::int64_t columns,
               Wide* __restrict totals) {
  for (std::int64_t column = 0; column < columns; ++column) totals[column] = convert<Wide>(x[column]);
  std::int64_t row = 1;
  // Four rows for each visit to the totals, in the same order.
  constexpr bool is_common = op == ElementOp::add && std::floating_point<T>;
  for (; is_common && row + 4 <= rows; row += 4, x += 4 * row_stride) {
    for (std::int64_t column = 0; column < columns; ++column) {
      Wide total = totals[column];
      for (std::int64_t i = 1; i <= 4; ++i)
        total = combine_elements<op, Wide>(total, convert<Wide>(x[i * row_stride + column]));
      totals[column] = total;
    }
  }
  for (; row < rows; ++row) {
    x += row_stride;
    for (std::int64_t column = 0; column < columns; ++column)
      totals[column] = combine_elements<op, Wide>(totals[column], convert<Wide>(x[column]));
  }
}

// A contiguous run is folded as a matrix of a fixed width, which vectorises in the same order everywhere.
template <ElementOp op, class T, class Wide>
Wide fold_run(const T* x, std::int64_t count) {
  constexpr std::int64_t width = 16;
  Wide total = convert<Wide>(x[0]);
  std::int64_t done = 1;
  if (count >= width) {
    std::array<Wide, width> totals;
    fold_rows<op>(x, count / width, width, width, totals.data());
    for (std::int64_t half = width / 2; half > 0; half /= 2) {
      for (std::int64_t i = 0; i < half; ++i) totals[i] = combine_elements<op>(totals[i], totals[i + half]);
    }
    total = totals[0];
    done = count / width * width;
  }
  for (; done < count; ++done) total = combine_elements<op, Wide>(total, convert<Wide>(x[done]));
  return total;
}

template <ElementOp op, class T>
[[gnu::flatten]] void reduce_loop(const void* x, std::int64_t rows, std::int64_t row_stride,
                                  std::int64_t columns, void* out) {
  using Wide = std::conditional_t<std::integral<T>, T, double>;
  if (columns == 1 && row_stride == 1) {
    *static_cast<Wide*>(out) = fold_run<op, T, Wide>(static_cast<const T*>(x), rows);
  } else {
    fold_rows<op>(static_cast<const T*>(x), rows, row_stride, columns, static_cast<Wide*>(out));
  }
}

}  // namespace

ReduceLoop find_reduce_loop(Reduction reduction, DType dtype) {
  return visit_dtype(dtype, [reduction]<class Stored>() -> ReduceLoop {
    using T = std::conditional_t<std::same_as<Stored, bool>, std::uint8_t, Stored>;
    switch (reduction) {
      case Reduction::sum:
      case Reduction::mean: return reduce_loop<ElementOp::add, T>;
      case Reduction::product: return reduce_loop<ElementOp::multiply, T>;
      case Reduction::maximum: return reduce_loop<ElementOp::maximum, T>;
      case Reduction::minimum: return reduce_loop<ElementOp::minimum, T>;
    }
    return nullptr;
  });
}

}  // namespace tape::detail::cpu::TAPE_SIMD
