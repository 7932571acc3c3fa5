// Reductions fold fixed chunks, then chunks of the results, and so on. The tree depends on the shape alone,
// so any count of threads gives the same bits, and the rounding error grows only with its depth.
#include <algorithm>

#include "kernels/common/kernel_rules.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

// An input as [outer, reduced, inner], contiguous along the last of these that is longer than 1.
struct Folding {
  const std::byte* data;
  DType dtype;
  std::int64_t outer, reduced, inner;
  std::int64_t outer_stride, reduced_stride;
};

// Folds each chunk of the reduced axis into `wide`, and calls itself on the results until one chunk is left.
void fold_chunks(Reduction reduction, const Folding& x, DType wide, std::byte* out) {
  const std::int64_t widest_tile = thresholds.reduced_columns;
  const std::int64_t chunk = x.inner == 1 ? thresholds.reduced_run : thresholds.reduced_rows;
  const std::int64_t chunks = divide_up(x.reduced, chunk);
  const std::int64_t tiles = divide_up(x.inner, widest_tile);
  const Scratch<std::byte> partials(chunks > 1 ? x.outer * chunks * x.inner * size_of(wide) : 0);
  std::byte* results = chunks > 1 ? partials.data() : out;
  const ReduceLoop loop = simd().reduce_loop(reduction, x.dtype);

  parallel_for(
      x.outer * chunks * tiles, x.outer * x.reduced * x.inner, [&](std::int64_t first, std::int64_t last) {
        std::int64_t tile = first % tiles;
        std::int64_t part = first / tiles % chunks;
        std::int64_t outer = first / tiles / chunks;
        for (; first < last; ++first) {
          const std::int64_t column = tile * widest_tile;
          loop(
              x.data + (outer * x.outer_stride + part * chunk * x.reduced_stride + column) * size_of(x.dtype),
              std::min(chunk, x.reduced - part * chunk), x.reduced_stride,
              std::min(widest_tile, x.inner - column),
              results + ((outer * chunks + part) * x.inner + column) * size_of(wide));
          if (++tile < tiles) continue;
          tile = 0;
          if (++part < chunks) continue;
          part = 0;
          ++outer;
        }
      });
  if (chunks > 1)
    fold_chunks(reduction, {results, wide, x.outer, chunks, x.inner, chunks * x.inner, x.inner}, wide, out);
}

// The extents [outer, reduced, inner], if the reduced axes are neighbours.
std::optional<Dims> grouped_extents(const Shape& shape, AxisSet axes) {
  Dims groups = {1, 1, 1};
  for (int axis = 0; axis < rank_of(shape); ++axis) {
    if (axes.contains(axis) && shape[axis] > 1 && groups[2] > 1) return std::nullopt;
    groups[axes.contains(axis) ? 1 : groups[1] > 1 ? 2 : 0] *= shape[axis];
  }
  return groups;
}

}  // namespace

void CpuBackend::reduce(Reduction reduction, const View& x, AxisSet axes, const View& out) {
  if (x.size == 0) {
    double result = result_over_nothing(reduction, x.dtype);
    return copy(View({{}, DType::float64}, &result), out);
  }
  const std::optional<Dims> groups = grouped_extents(x.shape, axes);
  const Dims extents = groups ? *groups : Dims{out.size, x.size / out.size, 1};
  Folding folding{x.data, x.dtype, extents[0], extents[1], extents[2], extents[1] * extents[2], extents[2]};

  Tensor copied;
  if (!groups || !x.dense) {
    const auto strides = groups ? reshaped_strides(x.shape, x.strides, extents) : std::nullopt;
    if (strides && (*strides)[folding.inner > 1 ? 2 : 1] == 1) {
      folding.outer_stride = (*strides)[0];
      folding.reduced_stride = (*strides)[1];
    } else {
      copied = copy_of(groups ? x : x.permuted(moved_to_end(axes, x.rank())), folding.dtype);
      folding.data = impl_of(copied).data;
    }
  }

  if (!is_float(x.dtype)) return fold_chunks(reduction, folding, x.dtype, out.data);
  const Scratch<double> wide(out.size);
  fold_chunks(reduction, folding, DType::float64, reinterpret_cast<std::byte*>(wide.data()));
  if (reduction == Reduction::mean) {
    for (std::int64_t i = 0; i < out.size; ++i) wide[i] /= static_cast<double>(folding.reduced);
  }
  copy(View(out.with(DType::float64), wide.data()), out);
}

}  // namespace tape::detail::cpu
