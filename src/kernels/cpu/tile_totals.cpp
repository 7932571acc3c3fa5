#include "kernels/cpu/tile_totals.h"

#include "kernels/common/element_ops.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {

TileTotal::TileTotal(const LoopNest::Total& total, DType dtype, std::int64_t terms, const LoopTiles& tiles)
    : size_(total.to.view.size),
      reduction_(total.reduction),
      dtype_(dtype),
      result_bytes_(size_of(total.to.view.dtype)),
      terms_(terms),
      across_(tiles.columns().reduced),
      down_(tiles.rows().reduced),
      column_step_(tiles.columns().total_step),
      row_step_(tiles.rows().total_step),
      reduce_(simd().reduce_loop(reduction_, dtype)),
      combine_(host_element_loop(combining_op(reduction_), DType::float64)),
      narrow_(simd().convert_loop(DType::float64, total.to.view.dtype)) {}

void TileTotal::fold(const std::byte* tile, std::int64_t rows, std::int64_t columns, double* out) const {
  if (across_)
    return reduce_(down_ ? Folded{tile, rows * columns, 1, 1} : Folded{tile, columns, 1, 1, rows, columns},
                   out);
  reduce_(down_ ? Folded{tile, rows, columns, columns} : Folded{tile, 1, 0, rows * columns}, out);
}

void TileTotal::add(const std::byte* tile, std::int64_t rows, std::int64_t columns, bool is_first,
                    double* sums, double* spare) const {
  if (is_first) return fold(tile, rows, columns, sums);
  const std::int64_t count = (down_ ? 1 : rows) * (across_ ? 1 : columns);
  const bool is_folded = dtype_ == DType::float64 && count == rows * columns;
  if (!is_folded) fold(tile, rows, columns, spare);
  combine_(std::array<const void*, 2>{sums, is_folded ? static_cast<const void*>(tile) : spare}.data(), sums,
           count);
}

void TileTotal::put(const double* sums, std::int64_t rows, std::int64_t columns, double* partials) const {
  const std::int64_t width = across_ ? 1 : columns;
  for (std::int64_t row = 0; row < (down_ ? 1 : rows); ++row) {
    double* to = partials + row * row_step_;
    for (std::int64_t j = 0, step = column_step_; j < width; ++j) to[j * step] = sums[row * width + j];
  }
}

void TileTotal::finish(double* partials, std::int64_t chunks, std::byte* out) const {
  // In pairs, so that the rounding error grows only with the depth.
  for (std::int64_t left = chunks; left > 1; left -= left / 2) {
    const double* upper = partials + (left - left / 2) * size();
    combine_(std::array<const void*, 2>{partials, upper}.data(), partials, left / 2 * size());
  }
  narrow(partials, size(), out);
}

void TileTotal::narrow(double* sums, std::int64_t count, void* out) const {
  for (std::int64_t i = 0; reduction_ == Reduction::mean && i < count; ++i)
    sums[i] /= static_cast<double>(terms_);
  narrow_(std::array<const void*, 1>{sums}.data(), out, count);
}

void TileTotal::put_results(double* sums, std::int64_t rows, std::int64_t columns, double* spare,
                            std::byte* out, std::int64_t offset) const {
  const std::int64_t height = down_ ? 1 : rows;
  const std::int64_t width = across_ ? 1 : columns;
  const std::int64_t element = result_bytes_;
  std::byte* first = out + offset * element;
  if ((width == 1 || column_step_ == 1) && (height == 1 || row_step_ == width))
    return narrow(sums, height * width, first);
  narrow(sums, height * width, spare);
  copy_block({reinterpret_cast<std::byte*>(spare), width * element, element},
             {first, row_step_ * element, column_step_ * element}, height, width, element);
}

}  // namespace tape::detail::cpu
