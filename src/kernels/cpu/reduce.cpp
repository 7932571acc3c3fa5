// Reductions fold fixed chunks, then chunks of the results, and so on. The tree depends on the shape alone,
// so any count of threads gives the same bits, and the rounding error grows only with its depth.
#include <algorithm>

#include "kernels/common/kernel_rules.h"
#include "kernels/common/products_apart.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"

namespace tape::detail::cpu {
namespace {

// An input as [outer, reduced, inner], contiguous along the last of these that is longer than 1.
struct Folding {
  const std::byte* data;
  DType dtype;
  std::int64_t outer, reduced, inner;
  std::int64_t outer_stride, reduced_stride;
  const std::byte* factors = nullptr;  // for a sum of products; they lie as `data` does
};

DType total_dtype(DType dtype) { return is_float(dtype) ? DType::float64 : dtype; }

// Where totals go, and what a mean's are divided by.
struct Results {
  std::byte* data;
  DType dtype;
  std::int64_t divisor = 1;
};

// One call of a loop takes many matrices, along whichever is the longer of the outer axis and the chunks.
bool leads_with_chunks(const Folding& x, std::int64_t chunks) {
  return chunks == 1 || (x.inner == 1 && x.outer >= chunks);
}

// Folds each chunk of the reduced axis, into [chunks, outer, inner] or [outer, chunks, inner].
void fold_each_chunk(Reduction reduction, const Folding& x, std::int64_t chunk, const Results& out) {
  const std::int64_t chunks = divide_up(x.reduced, chunk);
  const std::int64_t work = x.outer * x.reduced * x.inner;
  // Narrower tiles change no bit, so they are used where the threads would have too few.
  const std::int64_t wanted_tiles = divide_up(parallel_parts(x.inner, work), x.outer * chunks);
  const std::int64_t line = block_alignment / size_of(x.dtype);
  const std::int64_t even_width =
      divide_up(x.inner, std::max(wanted_tiles, divide_up(x.inner, thresholds.reduced_columns)));
  const std::int64_t width =
      std::min({divide_up(even_width, line) * line, thresholds.reduced_columns, x.inner});
  const std::int64_t tiles = divide_up(x.inner, width);
  const std::int64_t most_matrices = tiles == 1 ? thresholds.reduced_columns / width : 1;
  const bool by_outer = leads_with_chunks(x, chunks);
  const std::int64_t line_length = by_outer ? x.outer : chunks;
  const std::int64_t alike = by_outer ? x.outer : x.reduced / chunk;  // the last chunk may be short
  const ReduceLoop loop =
      x.factors != nullptr ? simd().product_sum_loop(x.dtype) : simd().reduce_loop(reduction, x.dtype);
  const DType wide = total_dtype(x.dtype);
  const ElementLoop narrow = out.dtype == wide ? nullptr : simd().convert_loop(wide, out.dtype);

  parallel_for(x.outer * chunks * tiles, work, [&](std::int64_t first, std::int64_t last) {
    std::array<double, usual_thresholds.reduced_columns> staged;
    for (std::int64_t matrices = 0; first < last; first += matrices) {
      const std::int64_t column = first % tiles * width;
      const std::int64_t major = first / tiles / line_length;
      const std::int64_t minor = first / tiles % line_length;
      const std::int64_t row = (by_outer ? major : minor) * chunk;
      const std::int64_t offset =
          (by_outer ? minor : major) * x.outer_stride + row * x.reduced_stride + column;
      const std::int64_t columns = std::min(width, x.inner - column);
      matrices = std::max<std::int64_t>(std::min({most_matrices, last - first, alike - minor}), 1);
      std::byte* results = out.data + (first / tiles * x.inner + column) * size_of(out.dtype);
      void* totals = narrow != nullptr ? static_cast<void*>(staged.data()) : results;
      loop({x.data + offset * size_of(x.dtype), std::min(chunk, x.reduced - row), x.reduced_stride, columns,
            matrices, by_outer ? x.outer_stride : chunk * x.reduced_stride,
            x.factors != nullptr ? x.factors + offset * size_of(x.dtype) : nullptr},
           totals);
      const auto divisor = static_cast<double>(out.divisor);
      for (std::int64_t i = 0; divisor != 1 && i < matrices * columns; ++i)
        static_cast<double*>(totals)[i] /= divisor;
      if (narrow != nullptr) narrow(&totals, results, matrices * columns);
    }
  });
}

void fold_chunks(Reduction reduction, const Folding& x, std::int64_t chunk, const Results& out) {
  const std::int64_t chunks = divide_up(x.reduced, chunk);
  if (chunks == 1) return fold_each_chunk(reduction, x, chunk, out);
  const DType wide = total_dtype(x.dtype);
  const Scratch<std::byte> partials(x.outer * chunks * x.inner * size_of(wide));
  fold_each_chunk(reduction, x, chunk, {partials.data(), wide});
  const Folding left =
      leads_with_chunks(x, chunks)
          ? Folding{partials.data(), wide, 1, chunks, x.outer, 0, x.outer}
          : Folding{partials.data(), wide, x.outer, chunks, x.inner, chunks * x.inner, x.inner};
  fold_chunks(reduction, left, chunk, out);
}

// x as [outer, reduced, inner], if its elements can be read where they lie.
std::optional<Folding> folding_in_place(const View& x, const Dims& extents) {
  const auto [outer, reduced, inner] = std::array{extents[0], extents[1], extents[2]};
  if (x.dense) return Folding{x.data, x.dtype, outer, reduced, inner, reduced * inner, inner};
  const std::optional<Strides> found = reshaped_strides(x.shape, x.strides, extents);
  if (!found) return std::nullopt;
  const Strides& strides = *found;
  if (strides[inner > 1 ? 2 : 1] == 1)
    return Folding{x.data, x.dtype, outer, reduced, inner, strides[0], strides[1]};
  if (inner == 1 && strides[0] == 1) return Folding{x.data, x.dtype, 1, reduced, outer, 0, strides[1]};
  if (outer == 1 && strides[1] == 1) return Folding{x.data, x.dtype, inner, reduced, 1, strides[2], 1};
  return std::nullopt;
}

// An even count of equal chunks leaves each of two threads the rows that it has most likely written.
std::int64_t rows_in_chunk(std::int64_t rows) {
  constexpr std::int64_t strands = 16;
  const std::int64_t most = thresholds.reduced_rows;
  return rows <= most ? most
                      : std::min(divide_up(rows, 2 * divide_up(rows, 2 * most) * strands) * strands, most);
}

// Axes that are not neighbours are folded in turn, the last ones first.
void fold_axes(Reduction reduction, const View& x, AxisSet axes, const Results& out,
               const std::byte* factors = nullptr) {
  Dims extents = {1, 1, 1};
  Dims left = dims_of(x.shape);
  bool is_final = true;
  for (int axis = x.rank(); axis-- > 0;) {
    const bool joins = axes.contains(axis) && extents[0] == 1;
    is_final = is_final && (joins || !axes.contains(axis) || x.shape[axis] == 1);
    extents[joins ? 1 : extents[1] > 1 ? 0 : 2] *= x.shape[axis];
    if (joins) left[axis] = 1;
  }
  std::optional<Folding> folding = folding_in_place(x, extents);
  const Tensor copied = folding ? Tensor() : copy_of(x, x.dtype);
  if (!folding) folding = folding_in_place(impl_of(copied), extents);
  folding->factors = factors;
  const std::int64_t chunk = extents[2] == 1 ? thresholds.reduced_run : rows_in_chunk(extents[1]);
  if (is_final) return fold_chunks(reduction, *folding, chunk, out);
  const DType wide = total_dtype(x.dtype);
  const Scratch<std::byte> partials(extents[0] * extents[2] * size_of(wide));
  fold_chunks(reduction, *folding, chunk, {partials.data(), wide});
  fold_axes(reduction, View({left, wide}, partials.data()), axes, out);
}

}  // namespace

void CpuBackend::reduce(Reduction reduction, const View& x, AxisSet axes, const View& out) {
  if (x.size == 0) {
    double result = result_over_nothing(reduction, x.dtype);
    return copy(View({{}, DType::float64}, &result), out);
  }
  fold_axes(reduction, x, axes, {out.data, out.dtype, reduction == Reduction::mean ? x.size / out.size : 1});
}

void CpuBackend::reduce_products(Reduction reduction, const View& a, const View& b, AxisSet axes,
                                 const View& out) {
  if (a.size > 0 && a.dense && b.dense) {
    fold_axes(reduction, a, axes, {out.data, out.dtype, reduction == Reduction::mean ? a.size / out.size : 1},
              b.data);
    // Those were plain products, so a NaN may have come from 0 times inf.
    const auto has_nan = [&]<class T>(const T* results) {
      return std::any_of(results, results + out.size, [](T x) { return x != x; });
    };
    if (a.data == b.data ||
        !(out.dtype == DType::float32 ? has_nan(out.as<float>()) : has_nan(out.as<double>())))
      return;
  }
  reduce_products_apart(*this, reduction, a, b, axes, out);
}

}  // namespace tape::detail::cpu
