// The updates are sorted by their row, stably. So each row is summed in registers and written once, in the
// order and with the bits of the scatter.
#include <algorithm>

#include "kernels/common/kernel_rules.h"
#include "kernels/common/long_sum.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"
#include "tape/core/dense_input.h"

namespace tape::detail {
namespace cpu {
namespace {

template <class T>
void sum_long_row(const RowSums& sums, std::int64_t row) {
  constexpr std::int64_t band = 64;
  for (std::int64_t column = 0; column < sums.width; column += band) {
    const std::int64_t count = std::min(band, sums.width - column);
    const std::int64_t start = row * sums.width + column;
    std::array<LongSum<T>, band> totals;
    for (std::int64_t j = 0; j < count; ++j) totals[j] = {reinterpret_cast<const T*>(sums.base)[start + j]};
    for (std::int64_t i = sums.ends[row - 1]; i < sums.ends[row]; ++i) {
      const T* terms = reinterpret_cast<const T*>(sums.source) + sums.sources[i] * sums.width + column;
      for (std::int64_t j = 0; j < count; ++j) totals[j].add(terms[j]);
    }
    for (std::int64_t j = 0; j < count; ++j)
      reinterpret_cast<T*>(sums.out)[start + j] = static_cast<T>(totals[j].value());
  }
}

void sum_rows(const RowSums& sums, DType dtype, std::int64_t longest_plain, std::int64_t first,
              std::int64_t last) {
  const RowSumLoop loop = simd().row_sum_loop(dtype);
  for (std::int64_t row = first; row < last; ++row) {
    if (sums.ends[row] - sums.ends[row - 1] <= longest_plain) continue;
    loop(sums, std::exchange(first, row + 1), row);
    dtype == DType::float32 ? sum_long_row<float>(sums, row) : sum_long_row<double>(sums, row);
  }
  loop(sums, first, last);
}

template <class Body>
void with_indices(const View& indices, const Body& body) {
  indices.dtype == DType::int32 ? body(indices.as<const std::int32_t>())
                                : body(indices.as<const std::int64_t>());
}

void check_edge_end(const View& indices, const EdgeEnd& end) {
  const ScopedValue blamed(this_thread.call, end.site);
  with_indices(indices, [&, rows = static_cast<std::uint64_t>(end.rows)](const auto* values) {
    for (std::int64_t i = 0, count = indices.size; i < count; ++i) {
      if (static_cast<std::uint64_t>(std::int64_t{values[i]}) >= rows)
        fail_index(indices.shape, i, values[i], end.rows);
    }
  });
}

}  // namespace
}  // namespace cpu

// The list is a 0, each row's end, one spare entry, and then the picks.
void host_list_edges(const EdgeEnd& sources, const EdgeEnd& targets, const View& list) {
  const DenseInput from(sources.indices);
  const DenseInput to(targets.indices);
  cpu::check_edge_end(*from, sources);
  cpu::check_edge_end(*to, targets);
  const std::int64_t count = to->size;
  std::int32_t* ends = list.as<std::int32_t>() + 1;
  std::int32_t* picks = ends + targets.rows + 1;
  std::fill(ends - 1, picks, 0);
  std::fill_n(picks + count, edge_lookahead, 0);
  cpu::with_indices(*to, [&](const auto* rows) {
    for (std::int64_t i = 0; i < count; ++i) ++ends[rows[i] + 1];
    for (std::int64_t row = 1; row < targets.rows; ++row) ends[row] += ends[row - 1];
    // While the picks are dealt out, each row's start moves on to its end.
    cpu::with_indices(*from, [&](const auto* picked) {
      for (std::int64_t i = 0; i < count; ++i) picks[ends[rows[i]]++] = static_cast<std::int32_t>(picked[i]);
    });
  });
}

void host_add_along_edges(Combine combine, const View& base, const View& source, const View& list,
                          const View& out) {
  const std::int64_t rows = out.shape[0];
  const std::int32_t* ends = list.as<std::int32_t>() + 1;
  const cpu::RowSums sums{base.data, out.data, source.data, ends + rows + 1, ends, out.size / rows};
  const std::int64_t longest_plain = combine == Combine::sum ? thresholds.longest_plain_segment : list.size;
  cpu::parallel_for(rows, list.size * sums.width, [&](std::int64_t first, std::int64_t last) {
    cpu::sum_rows(sums, out.dtype, longest_plain, first, last);
  });
}

}  // namespace tape::detail
