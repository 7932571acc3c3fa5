#include <algorithm>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {

// Seen as matrices, with the axes before `axis` as rows, the pieces stand side by side. They are copied a
// band of rows at a time, so that narrow pieces fill the same cache lines while those are still in the cache.
void CpuBackend::concat(Views pieces, int axis, const View& out) {
  if (out.size == 0) return;
  const std::int64_t least_band_rows = thresholds.least_concat_band_rows;
  const std::int64_t element = size_of(out.dtype);
  const std::int64_t rows = extent_product(out.shape, 0, axis);
  const std::int64_t inner = extent_product(out.shape, axis + 1, out.rank());
  const std::int64_t row_bytes = out.shape[axis] * inner * element;

  struct Piece {
    Block from;
    std::int64_t first_column, columns;
  };
  SmallVector<Piece, 8> banded;
  std::int64_t start = 0;
  for (const View* piece : pieces) {
    const std::int64_t extent = piece->shape[axis];
    const std::int64_t columns = extent * inner;
    const bool too_few_bands = rows < 4 * least_band_rows && piece->size >= thresholds.least_parallel_work;
    const auto strides =
        piece->dense ? Strides{columns, 1} : reshaped_strides(piece->shape, piece->strides, {rows, columns});
    if (too_few_bands || !strides) {
      copy(*piece, out.sliced(axis, start, extent));
    } else if (columns > 0) {
      banded.push_back(
          {{piece->data, (*strides)[0] * element, (*strides)[1] * element}, start * inner, columns});
    }
    start += extent;
  }

  // With few rows, the threads share out the pieces instead.
  const std::int64_t band = std::max(least_band_rows, thresholds.concat_band_bytes / row_bytes);
  const auto count = static_cast<std::int64_t>(banded.size());
  parallel_for(divide_up(rows, band) * count, out.size, [&](std::int64_t first, std::int64_t last) {
    const Stores stores(Stores::streams(out));
    for (std::int64_t task = first; task < last; ++task) {
      const Piece& piece = banded[task % count];
      const std::int64_t row = task / count * band;
      copy_block({piece.from.data + row * piece.from.row_step, piece.from.row_step, piece.from.column_step},
                 {out.data + row * row_bytes + piece.first_column * element, row_bytes, element},
                 std::min(band, rows - row), piece.columns, element, stores);
    }
  });
}

}  // namespace tape::detail::cpu
