#include <algorithm>
#include <utility>

#include "kernels/cpu/simd/vector_math.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

// `vectors` of one row's sums, which stay in registers. The last has `last_lanes` elements.
template <class T, int vectors>
[[gnu::always_inline]] inline void sum_row_part(const RowSums& sums, std::int64_t row, std::int64_t column,
                                                std::int64_t last_lanes = VectorMath<T>::lanes) {
  using Math = VectorMath<T>;
  const auto each_vector = [&](auto body) {
    [&]<int... v>(std::integer_sequence<int, v...>) {
      (body(v, v + 1 < vectors ? Math::lanes : last_lanes), ...);
    }(std::make_integer_sequence<int, vectors>());
  };
  const std::int64_t start = row * sums.width + column;
  const T* source = reinterpret_cast<const T*>(sums.source) + column;
  typename Math::Value totals[vectors];
  each_vector([&](int v, std::int64_t count) {
    totals[v] = Math::load(reinterpret_cast<const T*>(sums.base) + start + v * Math::lanes, count);
  });
  for (std::int64_t i = sums.ends[row - 1]; i < sums.ends[row]; ++i) {
    const T* term = source + sums.sources[i] * sums.width;
    const T* ahead = source + sums.sources[i + edge_lookahead] * sums.width;
    each_vector([&](int v, std::int64_t count) {
      if (v * register_bytes % 64 == 0) __builtin_prefetch(ahead + v * Math::lanes);
      totals[v] += Math::load(term + v * Math::lanes, count);
    });
  }
  each_vector([&](int v, std::int64_t count) {
    Math::store(reinterpret_cast<T*>(sums.out) + start + v * Math::lanes, totals[v], count);
  });
}

template <class T>
[[gnu::flatten]] void row_sum_loop(const RowSums& shared, std::int64_t first_row, std::int64_t last_row) {
  constexpr std::int64_t lanes = VectorMath<T>::lanes;
  const RowSums sums = shared;  // the stores cannot be taken to change a local copy
  for (std::int64_t row = first_row; row < last_row; ++row) {
    std::int64_t column = 0;
    for (; column + 8 * lanes <= sums.width; column += 8 * lanes) sum_row_part<T, 8>(sums, row, column);
    for (; column + 2 * lanes <= sums.width; column += 2 * lanes) sum_row_part<T, 2>(sums, row, column);
    for (; column < sums.width; column += lanes)
      sum_row_part<T, 1>(sums, row, column, std::min(lanes, sums.width - column));
  }
}

}  // namespace

RowSumLoop find_row_sum_loop(DType dtype) {
  return dtype == DType::float32 ? row_sum_loop<float> : row_sum_loop<double>;
}

}  // namespace tape::detail::cpu::TAPE_SIMD
