// Batches of tiny products, in which moving the operands costs more than multiplying them.
#include <algorithm>

#include "kernels/cpu/simd/registers.h"
#include "tape/core/thresholds.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

// The entries are transposed, so that a register holds one element of several.
template <class T>
class TinyMultiplier {
 public:
  static void multiply(const TinyProducts& products, std::int64_t first, std::int64_t last) {
    const auto& [dtype, m, n, k, a, b, out] = products;
    alignas(64) std::array<T, usual_thresholds.most_tiny_product_elements * step> room;
    T* left = room.data();
    T* right = left + m * k * step;
    T* results = right + k * n * step;
    for (std::int64_t entry = first; entry < last; entry += step) {
      const std::int64_t count = std::min(step, last - entry);
      if (count < step) std::fill(left, results, T{0});
      const Crossed x = cross(a, m, k, entry, count, left);
      const Crossed y = cross(b, k, n, entry, count, right);
      for (std::int64_t i = 0; i < m; ++i) {
        for (std::int64_t j = 0; j < n; ++j)
          dot(left + i * x.row, x.column, right + j * y.column, y.row, k, results + (i * n + j) * step);
      }
      move_block(own(results), given(static_cast<T*>(out) + entry * m * n, 1, m * n), m * n, count, size);
    }
  }

 private:
  using Math = Registers<T>;
  static constexpr std::int64_t size = sizeof(T);
  static constexpr int registers = 6;
  static constexpr std::int64_t step = registers * Math::lanes;

  struct Crossed {
    std::int64_t row, column;
  };

  static Block own(T* first) { return {reinterpret_cast<std::byte*>(first), step * size, size}; }
  static Block given(const T* first, std::int64_t element_step, std::int64_t entry_step) {
    return {reinterpret_cast<std::byte*>(const_cast<T*>(first)), element_step * size, entry_step * size};
  }

  // The elements keep the order that they have in memory.
  static Crossed cross(TinyMatrices x, std::int64_t rows, std::int64_t columns, std::int64_t entry,
                       std::int64_t count, T* to) {
    const bool by_columns = columns == 1 || (rows > 1 && x.row < x.column);
    if (by_columns) {
      std::swap(x.row, x.column);
      std::swap(rows, columns);
    }
    const T* first = static_cast<const T*>(x.data) + entry * x.entry;
    const bool is_one_line = x.row == columns * x.column;
    for (std::int64_t i = 0; i < (is_one_line ? 1 : rows); ++i) {
      move_block(given(first + i * x.row, x.column, x.entry), own(to + i * columns * step),
                 is_one_line ? rows * columns : columns, count, size);
    }
    return by_columns ? Crossed{step, columns * step} : Crossed{columns * step, step};
  }

  static void dot(const T* x, std::int64_t x_step, const T* y, std::int64_t y_step, std::int64_t k, T* out) {
    typename Math::Value sums[registers] = {};
    for (std::int64_t i = 0; i < k; ++i, x += x_step, y += y_step) {
#pragma GCC unroll 6
      for (int r = 0; r < registers; ++r) {
        sums[r] = Math::multiply_add(Math::load(x + r * Math::lanes, Math::lanes),
                                     Math::load(y + r * Math::lanes, Math::lanes), sums[r]);
      }
    }
#pragma GCC unroll 6
    for (int r = 0; r < registers; ++r) Math::store(out + r * Math::lanes, sums[r], Math::lanes);
  }
};

}  // namespace

void multiply_tiny(const TinyProducts& products, std::int64_t first, std::int64_t last) {
  products.dtype == DType::float32 ? TinyMultiplier<float>::multiply(products, first, last)
                                   : TinyMultiplier<double>::multiply(products, first, last);
}

}  // namespace tape::detail::cpu::TAPE_SIMD
