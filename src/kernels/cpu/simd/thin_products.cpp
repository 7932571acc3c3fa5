// The products in which moving the operands costs more than multiplying them.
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

// Both forms read four lines of the matrix at a time.
template <class Half>
[[gnu::flatten]] void multiply_vector(const HalfVectorProduct& product, std::int64_t first,
                                      std::int64_t last) {
  using Math = Registers<float>;
  using V = Math::Value;
  constexpr int together = 4;
  const auto [dtype, n, k, x, matrix, out] = product;
  const auto lines_from = [&, matrix = matrix](std::int64_t line, std::int64_t end) {
    std::array<const Half*, together> lines;
    for (int i = 0; i < together; ++i)
      lines[i] = reinterpret_cast<const Half*>(matrix.data) + std::min(line + i, end - 1) * matrix.leading;
    return lines;
  };
  if (matrix.transposed) {
    for (std::int64_t column = first; column < last; column += together) {
      const auto lines = lines_from(column, last);
      V sums[together] = {};
      Math::for_each(0, k, [&, x = x](std::int64_t i, std::int64_t count) {
#pragma GCC unroll 4
        for (int j = 0; j < together; ++j)
          sums[j] = Math::multiply_add(Math::load(x + i, count), Math::load(lines[j] + i, count), sums[j]);
      });
#pragma GCC unroll 4
      for (int j = 0; j < together; ++j) {
        if (column + j < last) out[column + j] = Math::fold_lanes(sums[j], std::plus());
      }
    }
    return;
  }
  std::fill(out + first, out + last, 0.0F);
  for (std::int64_t row = 0; row < k; row += together) {
    const auto lines = lines_from(row, k);
    Math::for_each(first, last, [&, x = x, out = out, left = k - row](std::int64_t i, std::int64_t count) {
      V sum = Math::load(out + i, count);
#pragma GCC unroll 4
      for (int j = 0; j < together; ++j) {
        if (j < left) sum = Math::multiply_add(Math::all(x[row + j]), Math::load(lines[j] + i, count), sum);
      }
      Math::store(out + i, sum, count);
    });
  }
}

}  // namespace

void multiply_tiny(const TinyProducts& products, std::int64_t first, std::int64_t last) {
  products.dtype == DType::float32 ? TinyMultiplier<float>::multiply(products, first, last)
                                   : TinyMultiplier<double>::multiply(products, first, last);
}

void multiply_by_halves(const HalfVectorProduct& product, std::int64_t first_column,
                        std::int64_t last_column) {
  product.dtype == DType::float16 ? multiply_vector<Float16>(product, first_column, last_column)
                                  : multiply_vector<BFloat16>(product, first_column, last_column);
}

}  // namespace tape::detail::cpu::TAPE_SIMD
