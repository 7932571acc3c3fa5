// The updates are sorted by their row, stably. So each row is summed in registers and written once, in the order and
// with the bits of the scatter.
#include <algorithm>
#include <optional>

#include "kernels/common/long_sum.h"
#include "kernels/cpu/indices.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"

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
      const T* terms = reinterpret_cast<const T*>(sums.source) + sums.sources[i] + column;
      for (std::int64_t j = 0; j < count; ++j) totals[j].add(terms[j]);
    }
    for (std::int64_t j = 0; j < count; ++j) reinterpret_cast<T*>(sums.out)[start + j] = static_cast<T>(totals[j].value());
  }
}

void sum_rows(const RowSums& sums, DType dtype, std::int64_t longest_plain, std::int64_t first, std::int64_t last) {
  const RowSumLoop loop = simd().row_sum_loop(dtype);
  for (std::int64_t row = first; row < last; ++row) {
    if (sums.ends[row] - sums.ends[row - 1] <= longest_plain) continue;
    loop(sums, std::exchange(first, row + 1), row);
    dtype == DType::float32 ? sum_long_row<float>(sums, row) : sum_long_row<double>(sums, row);
  }
  loop(sums, first, last);
}

}  // namespace
}  // namespace cpu

void host_scatter_gathered(Combine combine, const View& base, const View& rows, const GatheredRows& updates,
                           const View& out) {
  using namespace cpu;
  std::optional<ResolvedIndices> picked;
  {
    const ScopedValue blamed(this_thread.call, updates.site);
    picked.emplace(updates.source.shape, dense_strides(updates.source.shape), updates.picks, Indexing{});
  }
  const std::int64_t row_count = out.shape[0];
  const ResolvedIndices targets({row_count}, {1}, rows, Indexing{});
  const std::int64_t count = targets.count;

  // While the updates are dealt out, each row's start moves on to its end.
  const Scratch<std::int64_t> bounds(row_count + 2);
  const Scratch<std::int64_t> sources(count + row_sum_lookahead);
  std::int64_t* ends = bounds.data() + 1;
  std::fill_n(bounds.data(), row_count + 2, 0);
  for (std::int64_t i = 0; i < count; ++i) ++ends[targets.offsets[i] + 1];
  for (std::int64_t row = 1; row < row_count; ++row) ends[row] += ends[row - 1];
  for (std::int64_t i = 0; i < count; ++i) sources[ends[targets.offsets[i]]++] = picked->offsets[i];
  std::fill_n(sources.data() + count, row_sum_lookahead, 0);

  const RowSums sums{base.data, out.data, updates.source.data, sources.data(), ends, out.size / row_count};
  const std::int64_t longest_plain = combine == Combine::sum ? thresholds.longest_plain_segment : count;
  parallel_for(row_count, (row_count + count) * sums.width, [&](std::int64_t first, std::int64_t last) {
    sum_rows(sums, out.dtype, longest_plain, first, last);
  });
}

}  // namespace tape::detail
