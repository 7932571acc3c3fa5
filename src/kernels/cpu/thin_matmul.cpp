#include "kernels/cpu/thin_matmul.h"

#include "kernels/cpu/matmul.h"
#include "kernels/cpu/parallel.h"

namespace tape::detail::cpu {
namespace {

// If one step leads from each entry of the batch to the next.
std::optional<TinyMatrices> as_tiny_matrices(const View& x, const Shape& batch) {
  const Strides strides = broadcast_strides(dims_of(x.shape, 0, x.rank() - 2), x.strides, batch);
  const std::optional<Strides> step = reshaped_strides(batch, strides, {element_count(batch)});
  if (!step) return std::nullopt;
  return TinyMatrices{x.data, (*step)[0], x.strides[x.rank() - 2], x.strides[x.rank() - 1]};
}

}  // namespace

bool multiplied_as_tiny(const View& a, const View& b, const View& out) {
  constexpr std::int64_t vector_columns = 8;  // from here on, the general product fills its registers
  const std::int64_t n = out.shape[-1];
  const std::int64_t k = a.shape[-1];
  const bool by_rows = out.size == out.shape[-2] * n;
  const std::int64_t m = by_rows ? 1 : out.shape[-2];
  const std::int64_t entries = out.size / (m * n);
  const std::int64_t elements = m * k + k * n + m * n;
  if (!is_float(out.dtype) || elements > thresholds.most_tiny_product_elements ||
      entries < thresholds.least_tiny_products ||
      (by_rows && (std::max(n, k) >= vector_columns || n * k == 1)))
    return false;
  const Shape batch = dims_of(out.shape, 0, out.rank() - 2);
  std::optional<TinyMatrices> left = as_tiny_matrices(a, batch);
  std::optional<TinyMatrices> right = as_tiny_matrices(b, batch);
  if (!left || !right) return false;
  if (by_rows) {
    left->entry = left->row;
    right->entry = 0;
  }
  const TinyProducts products{out.dtype, m, n, k, *left, *right, out.data};
  parallel_for(entries, entries * elements,
               [&](std::int64_t first, std::int64_t last) { simd().tiny_products(products, first, last); });
  return true;
}

}  // namespace tape::detail::cpu
