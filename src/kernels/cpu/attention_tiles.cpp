#include "kernels/cpu/attention_tiles.h"

#include <algorithm>
#include <numeric>

#include "kernels/common/widening.h"
#include "kernels/cpu/matmul.h"
#include "tape/core/thresholds.h"

namespace tape::detail::cpu {
namespace {

std::int64_t in_whole(std::int64_t count, std::int64_t unit) { return divide_up(count, unit) * unit; }

bool shows_any(const Block& mask, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t i = 0; i < (mask.row_step == 0 ? 1 : rows); ++i) {
    const std::byte* row = mask.data + i * mask.row_step;
    std::byte shown{0};
    for (std::int64_t j = 0; j < columns; ++j) shown |= row[j * mask.column_step];
    if (shown != std::byte{0}) return true;
  }
  return false;
}

Tensor copy_unless_readable(const View* x, bool may_have_16_bits) {
  if (x == nullptr) return {};
  const DType dtype = may_have_16_bits ? x->dtype : compute_dtype(x->dtype);
  return dtype == x->dtype && as_matrix(*x) ? Tensor() : copy_of(without_repeated_matrices(*x), dtype);
}

template <class T, class Total>
void add_rows(const T* terms, std::int64_t leading, std::int64_t rows, std::int64_t columns, Block to) {
  for (std::int64_t i = 0; i < rows; ++i, terms += leading) {
    auto* totals = reinterpret_cast<Total*>(to.data + i * to.row_step);
    if (to.column_step == 0) {
      *totals += static_cast<Total>(std::accumulate(terms, terms + columns, 0.0));
    } else {
      for (std::int64_t j = 0; j < columns; ++j) totals[j] += terms[j];
    }
  }
}

// Adds the result of a product to contiguous rows, which may repeat one row or one column.
void add_result(const Gemm& of, Block to, DType total_dtype) {
  const auto* floats = reinterpret_cast<const float*>(of.out);
  if (total_dtype == DType::float32) return add_rows<float, float>(floats, of.out_leading, of.m, of.n, to);
  if (of.dtype == DType::float32) return add_rows<float, double>(floats, of.out_leading, of.m, of.n, to);
  add_rows<double, double>(reinterpret_cast<const double*>(of.out), of.out_leading, of.m, of.n, to);
}

}  // namespace

std::pair<std::int64_t, std::int64_t> attention_tile_sides(std::int64_t queries, std::int64_t keys) {
  const std::int64_t rows = std::min(queries, thresholds.attention_tile_queries);
  const std::int64_t stretch = std::min<std::int64_t>(thresholds.attention_tile_queries / rows, 4);
  return {rows, std::min(keys, stretch * thresholds.attention_tile_keys)};
}

EntryMatrices::EntryMatrices(const View* x, const Shape& batch, const Dims& order) {
  if (x == nullptr) return;
  const int rank = x->rank();
  view_ = x->broadcast(joined(dims_of(batch), dims_from(x->shape, rank - 2)))
              .permuted(joined(order, {rank - 2, rank - 1}));
}

Block EntryMatrices::from(std::int64_t entry, std::int64_t row, std::int64_t column) const {
  if (!view_) return {};
  const View& x = *view_;
  const auto step = [&](int axis) { return x.shape[axis] == 1 ? 0 : x.strides[axis] * size_of(x.dtype); };
  Block block{x.data, step(x.rank() - 2), step(x.rank() - 1)};
  block.data += row * block.row_step + column * block.column_step;
  for (int axis = x.rank() - 3; entry > 0; entry /= x.shape[axis--])
    block.data += entry % x.shape[axis] * step(axis);
  return block;
}

AttentionTiles::Factor::Factor(const View* x, bool may_have_16_bits, const Shape& batch, const Dims& order)
    : copy(copy_unless_readable(x, may_have_16_bits)),
      view(copy.defined() ? &impl_of(copy) : x),
      layout(view != nullptr ? as_matrix(*view).value_or(MatrixOperand{}) : MatrixOperand{}),
      entries(view, batch, order) {}

MatrixOperand AttentionTiles::Factor::from(std::int64_t entry, std::int64_t row, bool transposed) const {
  return {entries.from(entry, row).data, layout.leading, layout.transposed != transposed};
}

AttentionTiles::AttentionTiles(const AttentionProblem& problem, const View& out, const View& notes,
                               const Dims& order, bool zeros_absorb, const Backward* backward)
    : settings_(problem),
      zeros_absorb_(zeros_absorb),
      dtype_(out.dtype),
      batch_(dims_of(out.shape, 0, out.rank() - 2)),
      queries_(out.shape[-2]),
      keys_(problem.key.shape[-2]),
      features_(problem.key.shape[-1]),
      width_(out.shape[-1]),
      tile_queries_(attention_tile_sides(queries_, keys_).first),
      tile_keys_(attention_tile_sides(queries_, keys_).second),
      // Rows that were a power of two apart would meet in few sets of the cache.
      tile_leading_(in_whole(tile_keys_, 32) + 16),
      tile_bytes_(tile_queries_ * tile_leading_ * size_of(dtype_)),
      product_bytes_(in_whole(std::max(tile_queries_, tile_keys_), 64) *
                     in_whole(std::max(features_, width_), 64) * size_of(dtype_)),
      query_(&problem.query, false, batch_, order),
      key_(&problem.key, !zeros_absorb, batch_, order),
      value_(&problem.value, !zeros_absorb, batch_, order),
      gradient_(backward != nullptr ? &backward->gradient : nullptr, false, batch_, order),
      bias_(problem.bias, batch_, order),
      mask_(problem.mask, batch_, order),
      out_(&out, batch_, order),
      notes_(&notes, batch_, order),
      means_(backward != nullptr ? &backward->means : nullptr, batch_, order),
      of_query_(backward != nullptr ? backward->wanted.query : nullptr, batch_, order),
      of_key_(backward != nullptr ? backward->wanted.key : nullptr, batch_, order),
      of_value_(backward != nullptr ? backward->wanted.value : nullptr, batch_, order),
      of_bias_(backward != nullptr ? backward->wanted.bias : nullptr, batch_, order) {
  if (backward != nullptr) return;
  term_bytes_ = in_whole(tile_queries_ * width_ * size_of(dtype_), 64);
  // The product of one dense row lays nothing out.
  if (tile_queries_ == 1 && !query_.layout.transposed) product_bytes_ = 0;
}

// The workspace holds the scores, their slopes, the product's own room, and a term that waits to be added.
void AttentionTiles::multiply(Gemm product, const Factor& b, std::byte* workspace) const {
  product.b_dtype = b.view->dtype;
  simd().gemm(product, workspace + 2 * tile_bytes_);
  if (zeros_absorb_) mend(product);
}

void AttentionTiles::add_product(Gemm product, const Factor& b, Block total, DType total_dtype,
                                 std::byte* workspace) const {
  const bool adds_itself = !zeros_absorb_ && total_dtype == dtype_;
  product.out = adds_itself ? total.data : workspace + 2 * tile_bytes_ + product_bytes_;
  product.out_leading = product.n;
  product.joining = adds_itself ? Joining::adds : Joining::replaces;
  multiply(product, b, workspace);
  if (!adds_itself) add_result(product, total, total_dtype);
}

std::optional<AttentionTiles::Tile> AttentionTiles::scored_tile(std::int64_t entry, std::int64_t query_block,
                                                                std::int64_t key_block,
                                                                std::byte* workspace) const {
  const std::int64_t row = query_block * tile_queries_;
  const std::int64_t column = key_block * tile_keys_;
  const std::int64_t rows = std::min(tile_queries_, queries_ - row);
  const std::int64_t columns = std::min(tile_keys_, settings_.keys_before(row + rows, keys_) - column);
  if (columns <= 0) return std::nullopt;
  const Block mask = mask_.from(entry, row, column);
  if (mask_.exists() && !shows_any(mask, rows, columns)) return std::nullopt;
  Gemm product{
      dtype_,    rows,         columns, features_, query_.from(entry, row), key_.from(entry, column, true),
      workspace, tile_leading_};
  product.b_dtype = key_.view->dtype;
  simd().gemm(product, workspace + 2 * tile_bytes_);
  const std::int64_t visible = settings_.causal ? row + 1 + settings_.causal_offset - column : columns;
  return Tile{{row, rows},
              {column, columns},
              {workspace, rows, columns, tile_leading_, visible, bias_.from(entry, row, column), mask,
               notes_.from(entry, row).data, zeros_absorb_}};
}

void AttentionTiles::forward(std::int64_t entry, std::int64_t query_block, std::int64_t key_block,
                             std::byte* workspace) const {
  const std::optional<Tile> tile = scored_tile(entry, query_block, key_block, workspace);
  if (!tile) return;
  const Block results = out_.from(entry, tile->queries.first);
  simd().attention_loops(dtype_).weigh(tile->scores, results.data, width_);
  add_product({dtype_,
               tile->queries.count,
               width_,
               tile->keys.count,
               {workspace, tile_leading_, false},
               value_.from(entry, tile->keys.first),
               nullptr,
               0},
              value_, results, dtype_, workspace);
}

void AttentionTiles::backward(std::int64_t entry, std::int64_t query_block, std::int64_t key_block,
                              std::byte* workspace) const {
  const std::optional<Tile> tile = scored_tile(entry, query_block, key_block, workspace);
  if (!tile) return;
  const Positions queries = tile->queries;
  const Positions keys = tile->keys;
  std::byte* weights = workspace;
  std::byte* slopes =
      of_query_.exists() || of_key_.exists() || of_bias_.exists() ? workspace + tile_bytes_ : nullptr;
  const Gemm of_slopes{dtype_,
                       queries.count,
                       keys.count,
                       width_,
                       gradient_.from(entry, queries.first),
                       value_.from(entry, keys.first, true),
                       slopes,
                       tile_leading_};
  if (slopes != nullptr) multiply(of_slopes, value_, workspace);
  simd().attention_loops(dtype_).pull_back(tile->scores, slopes, means_.from(entry, queries.first).data);
  if (of_bias_.exists())
    add_result(of_slopes, of_bias_.from(entry, queries.first, keys.first), of_bias_.dtype());
  const auto add_to = [&](const EntryMatrices& total, bool by_keys, const std::byte* terms, const Factor& b) {
    if (!total.exists()) return;
    const Positions own = by_keys ? keys : queries;
    const Positions summed = by_keys ? queries : keys;
    add_product({dtype_,
                 own.count,
                 b.view->shape[-1],
                 summed.count,
                 {terms, tile_leading_, by_keys},
                 b.from(entry, summed.first),
                 nullptr,
                 0},
                b, total.from(entry, own.first), total.dtype(), workspace);
  };
  add_to(of_value_, true, weights, gradient_);
  add_to(of_query_, false, slopes, key_);
  add_to(of_key_, true, slopes, query_);
}

}  // namespace tape::detail::cpu
