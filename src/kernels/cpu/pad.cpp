#include <algorithm>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"

namespace tape::detail::cpu {
namespace {

// Fills `width` positions of `region` on one side of the `extent` written ones that begin at `start`.
void fill_side(Backend& backend, const View& region, int axis, std::int64_t start, std::int64_t extent,
               std::int64_t width, bool before, Border border) {
  const auto part = [&](std::int64_t first, std::int64_t count, std::int64_t step = 1) {
    return region.sliced(axis, start + first, count, step);
  };
  if (border == Border::wrap) {
    // What is written repeats with the period, so each copy can be twice as long as the last.
    for (std::int64_t done = 0; done < width;) {
      const std::int64_t count = std::min(extent + done, width - done);
      backend.copy(part(before ? extent - count : 0, count),
                   part(before ? -done - count : extent + done, count));
      done += count;
    }
    return;
  }
  const std::int64_t first = before ? -width : extent;
  const std::int64_t source = border_source(border, first, extent);
  backend.copy(border == Border::edge ? part(source, 1) : part(source, width, -1), part(first, width));
}

}  // namespace

// Each output element is written once: first the interior, then the borders from the last axis outwards, so
// that a border copies whole slabs that are already padded on the later axes.
void CpuBackend::pad(const View& x, const Dims& before, Border border, const View* fill, const View& out) {
  if (out.size == 0) return;
  // Borders that are copies are made a band at a time, while their sources are in the cache.
  if (border != Border::constant && x.rank() > 1 && x.shape[0] == out.shape[0]) {
    const std::int64_t rows = x.shape[0];
    const std::int64_t band = std::max<std::int64_t>(thresholds.padded_band_bytes / (out.bytes() / rows), 1);
    if (rows >= 2 * band * available_threads()) {
      return parallel_for(divide_up(rows, band), out.size, [&](std::int64_t first, std::int64_t last) {
        for (std::int64_t row = first * band; row < last * band; row += band) {
          const std::int64_t count = std::min(band, rows - row);
          pad(x.sliced(0, row, count), before, border, fill, out.sliced(0, row, count));
        }
      });
    }
  }
  const auto interior_before = [&](int axes) {
    View region = out;
    for (int axis = 0; axis < axes; ++axis) region = region.sliced(axis, before[axis], x.shape[axis]);
    return region;
  };
  copy(x, interior_before(x.rank()));
  for (int axis = x.rank(); axis-- > 0;) {
    const std::int64_t extent = x.shape[axis];
    const std::int64_t after = out.shape[axis] - extent - before[axis];
    if (before[axis] == 0 && after == 0) continue;
    const View region = interior_before(axis);
    if (border == Border::constant) {
      copy(*fill, region.sliced(axis, 0, before[axis]));
      copy(*fill, region.sliced(axis, before[axis] + extent, after));
    } else {
      fill_side(*this, region, axis, before[axis], extent, before[axis], true, border);
      fill_side(*this, region, axis, before[axis], extent, after, false, border);
    }
  }
}

}  // namespace tape::detail::cpu
