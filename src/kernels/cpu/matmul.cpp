#include "kernels/cpu/matmul.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/common/element_ops.h"
#include "kernels/common/long_sum.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/half_products.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/strided.h"
#include "kernels/cpu/thin_matmul.h"

namespace tape::detail::cpu {
namespace {

constexpr std::int64_t multiplications_per_copy = 8;

// One side of a batched product: its matrices, and where each batch finds its own.
class BatchedMatrix {
 public:
  BatchedMatrix(const View& x, const Shape& batch)
      : offsets_(element_count(batch)), element_(size_of(x.dtype)) {
    std::optional<MatrixOperand> in_place = as_matrix(x);
    const std::int64_t uses = element_count(batch) / extent_product(x.shape, 0, x.rank() - 2);
    if (in_place && in_place->transposed && uses >= thresholds.least_uses_of_copied_factor) in_place.reset();
    if (!in_place) copy_ = copy_of(x, x.dtype);
    const View& view = in_place ? x : impl_of(copy_);
    first_ = in_place.value_or(MatrixOperand{view.data, x.shape[-1], false});
    list_offsets(batch, broadcast_strides(dims_of(x.shape, 0, x.rank() - 2), view.strides, batch), 0,
                 rank_of(batch), offsets_.data());
  }
  MatrixOperand operator[](std::int64_t i) const {
    return {first_.data + offsets_[i] * element_, first_.leading, first_.transposed};
  }

 private:
  Scratch<std::int64_t> offsets_;
  std::int64_t element_;
  Tensor copy_;
  MatrixOperand first_{};
};

bool suits_onednn(const Gemm& product) {
  return product.b_dtype == DType::float32 && product.joining == Joining::replaces &&
         product_work(product.m * product.n, product.k) >= product_work(thresholds.least_onednn_product, 1) &&
         onednn_in_use();
}

// Products of whole matrices sum in blocks of a few hundred terms already. Those of thin ones may not.
bool sums_are_long(const Gemm& product) {
  constexpr std::int64_t blocked_side = 16;
  const std::int64_t slack = std::min(product.m, product.n) >= blocked_side ? 8 : 1;
  return is_float(product.dtype) && product.joining == Joining::replaces &&
         product.k > slack * thresholds.longest_running_sum;
}

// A row times a 16-bit matrix waits for memory, which is faster if each thread reads whole rows.
std::int64_t pieces_to_stream(const Gemm& product) {
  const bool streams = product.m == 1 && is_half(product.b_dtype) && !product.b.transposed;
  return streams ? parallel_parts(product.k, product.n * product.k / 2) : 1;
}

// Calls body(first, last, workspace) on ranges that cover [0, count). The workspace is taken on this thread,
// so that the memory in use does not depend on timing.
template <class Body>
void share_products(std::int64_t count, std::int64_t work, const Gemm& largest, std::span<std::byte> lent,
                    const Body& body) {
  const std::int64_t parts = parallel_parts(count, work);
  const std::int64_t bytes = simd().gemm_workspace(largest);
  const bool borrows = parts * bytes <= std::ssize(lent);
  const Scratch<std::byte> own(borrows ? 0 : parts * bytes);
  std::byte* workspace = borrows ? lent.data() : own.data();
  parallel_for(parts, work, [&](std::int64_t first, std::int64_t last) {
    body(part_start(count, parts, first), part_start(count, parts, last), workspace + first * bytes);
  });
}

// The product over [first, last) of k.
Gemm part_of_sums(const Gemm& whole, std::int64_t first, std::int64_t last, std::byte* out,
                  std::int64_t leading) {
  Gemm part{whole.dtype, whole.m, whole.n, last - first, whole.a, whole.b, out, leading};
  part.a_dtype = whole.a_dtype;
  part.b_dtype = whole.b_dtype;
  part.a.data += first * (whole.a.transposed ? whole.a.leading : 1) * size_of(whole.a_dtype);
  part.b.data += first * (whole.b.transposed ? 1 : whole.b.leading) * size_of(whole.b_dtype);
  return part;
}

// The threads share pieces of k, whose products are then summed as a reduction is.
void gemm_in_pieces(const Gemm& whole, std::int64_t pieces) {
  const TensorSpec spec{{whole.m, whole.n}, whole.dtype};
  const std::int64_t bytes = whole.m * whole.n * size_of(whole.dtype);
  const Scratch<std::byte> terms((pieces + 1) * bytes);
  const auto piece = [&](std::int64_t i) {
    return part_of_sums(whole, part_start(whole.k, pieces, i), part_start(whole.k, pieces, i + 1),
                        &terms[i * bytes], whole.n);
  };
  // A shorter piece may be cut into deeper blocks.
  const Gemm largest = simd().gemm_workspace(piece(0)) > simd().gemm_workspace(piece(pieces - 1))
                           ? piece(0)
                           : piece(pieces - 1);
  share_products(pieces, product_work(whole.m * whole.n, whole.k) + (whole.m + whole.n) * whole.k / 2,
                 largest, {}, [&](std::int64_t first, std::int64_t last, std::byte* workspace) {
                   for (std::int64_t i = first; i < last; ++i) simd().gemm(piece(i), workspace);
                 });
  const View all(spec.with(Shape{pieces, whole.m, whole.n}), terms.data());
  const View total(spec, &terms[pieces * bytes]);
  Backend& backend = backend_for(Device::cpu());
  backend.reduce(Reduction::sum, all, AxisSet(0, all.shape), total);
  backend.copy(total, View(spec, whole.out, {whole.out_leading, 1}));
}

// The product over the first half of k, plus that over the second. So the error grows only with the depth.
void gemm_in_halves(const Gemm& whole) {
  gemm(part_of_sums(whole, 0, whole.k / 2, whole.out, whole.out_leading));
  const Scratch<std::byte> rest(whole.m * whole.n * size_of(whole.dtype));
  gemm(part_of_sums(whole, whole.k / 2, whole.k, rest.data(), whole.n));
  const TensorSpec spec{{whole.m, whole.n}, whole.dtype};
  const View total(spec, whole.out, {whole.out_leading, 1});
  const View term(spec, rest.data());
  backend_for(Device::cpu()).elementwise(ElementOp::add, std::array{&total, &term}, total);
}

// The addend and the relu, after a product that has left them out.
void end_apart(const Gemm& product) {
  const View out({{product.m, product.n}, product.dtype}, product.out, {product.out_leading, 1});
  Backend& backend = backend_for(Device::cpu());
  if (product.addend != nullptr) {
    const View addend(out, const_cast<std::byte*>(product.addend), {product.addend_leading, 1});
    backend.elementwise(ElementOp::add, std::array{&out, &addend}, out);
  }
  if (product.rectifies) backend.elementwise(ElementOp::relu, std::array{&out}, out);
}

// Threads take bands of the output's longer side, in whole tiles.
void banded_gemm(const Gemm& whole, std::int64_t work, std::span<std::byte> lent) {
  const bool by_rows = whole.m >= whole.n;
  const std::int64_t extent = by_rows ? whole.m : whole.n;
  const std::int64_t tile = by_rows ? 6 : 16;
  const std::int64_t element = size_of(whole.dtype);
  share_products(divide_up(extent, tile), work, whole, lent,
                 [&](std::int64_t first_tile, std::int64_t last_tile, std::byte* workspace) {
                   const std::int64_t first = first_tile * tile;
                   Gemm band = whole;
                   MatrixOperand& cut = by_rows ? band.a : band.b;
                   (by_rows ? band.m : band.n) = std::min(last_tile * tile, extent) - first;
                   cut.data += first * (cut.transposed == by_rows ? 1 : cut.leading) *
                               size_of(by_rows ? whole.a_dtype : whole.b_dtype);
                   band.out += first * (by_rows ? band.out_leading : 1) * element;
                   if (band.addend != nullptr)
                     band.addend += first * (by_rows ? band.addend_leading : 1) * element;
                   simd().gemm(band, workspace);
                 });
}

// Terms with a factor of 0 are left out.
template <class T>
T sparse_dot(const T* a, std::int64_t a_step, const T* b, std::int64_t b_step, std::int64_t count) {
  LongSum<T> sum;
  for (std::int64_t i = 0; i < count && !std::isnan(sum.total); ++i) {
    if (a[i * a_step] != 0 && b[i * b_step] != 0) sum.add(a[i * a_step] * b[i * b_step]);
  }
  return static_cast<T>(sum.value());
}

template <class T>
void mend_row(const Gemm& product, std::int64_t i) {
  const MatrixOperand a = product.a, b = product.b;
  const std::int64_t n = product.n;
  T* out = reinterpret_cast<T*>(product.out) + i * product.out_leading;
  int damaged = 0;
  for (std::int64_t j = 0; j < n; ++j) damaged |= std::isnan(out[j]) ? 1 : 0;
  for (std::int64_t j = 0; damaged != 0 && j < n; ++j) {
    if (!std::isnan(out[j])) continue;
    const T* row = reinterpret_cast<const T*>(a.data) + i * (a.transposed ? 1 : a.leading);
    const T* column = reinterpret_cast<const T*>(b.data) + j * (b.transposed ? b.leading : 1);
    out[j] = sparse_dot(row, a.transposed ? a.leading : 1, column, b.transposed ? 1 : b.leading, product.k);
  }
}

}  // namespace

std::optional<MatrixOperand> as_matrix(const View& x) {
  const std::int64_t rows = x.shape[-2];
  const std::int64_t columns = x.shape[-1];
  const std::int64_t row_stride = rows == 1 ? columns : x.strides[x.rank() - 2];
  const std::int64_t column_stride = columns == 1 ? 1 : x.strides[x.rank() - 1];
  if (column_stride == 1 && row_stride >= columns) return MatrixOperand{x.data, row_stride, false};
  if ((row_stride == 1 || rows == 1) && column_stride >= rows)
    return MatrixOperand{x.data, column_stride, true};
  return std::nullopt;
}

std::int64_t product_work(std::int64_t outputs, std::int64_t k) {
  return static_cast<std::int64_t>(std::min(static_cast<double>(outputs) * static_cast<double>(k), 0x1p62)) /
         multiplications_per_copy;
}

std::optional<std::int64_t> gemm_workspace(const Gemm& product) {
  if (sums_are_long(product) || suits_onednn(product)) return std::nullopt;
  return parallel_parts(std::max(product.m, product.n), product_work(product.m * product.n, product.k)) *
         simd().gemm_workspace(product);
}

void gemm(const Gemm& product, std::span<std::byte> workspace) {
  const bool in_bfloat16 = product.a_dtype == DType::bfloat16;
  if (sums_are_long(product)) {
    const bool has_few_results = product.m * product.n <= thresholds.most_shared_results;
    has_few_results && !in_bfloat16
        ? gemm_in_pieces(product, divide_up(product.k, thresholds.longest_running_sum))
        : gemm_in_halves(product);
  } else if (in_bfloat16) {
    bfloat16_gemm(product);
  } else if (const std::int64_t pieces = pieces_to_stream(product); pieces > 1) {
    gemm_in_pieces(product, pieces);
  } else if (suits_onednn(product) && onednn_has_room()) {
    onednn_gemm(product, available_threads());
  } else {
    return banded_gemm(product, product_work(product.m * product.n, product.k), workspace);
  }
  end_apart(product);
}

void mend(const Gemm& product) {
  for (std::int64_t i = 0; i < product.m; ++i)
    product.dtype == DType::float32 ? mend_row<float>(product, i) : mend_row<double>(product, i);
}

void multiply_batches(const View& a, const View& b, const View& out) {
  const std::int64_t m = out.shape[-2];
  const std::int64_t n = out.shape[-1];
  const std::int64_t k = a.shape[-1];
  const Shape batch = dims_of(out.shape, 0, out.rank() - 2);
  const BatchedMatrix left(a, batch);
  const BatchedMatrix right(b, batch);
  const auto product = [&](std::int64_t i) {
    Gemm entry{out.dtype, m, n, k, left[i], right[i], out.data + i * m * n * size_of(out.dtype), n};
    entry.a_dtype = a.dtype;
    entry.b_dtype = b.dtype;
    return entry;
  };
  // With too few batches to go round, each product is threaded instead.
  const std::int64_t batches = out.size / (m * n);
  if (batches == 1 || batches < available_threads() || suits_onednn(product(0))) {
    for (std::int64_t i = 0; i < batches; ++i) gemm(product(i));
  } else if (sums_are_long(product(0)) || a.dtype == DType::bfloat16) {
    parallel_for(batches, product_work(out.size, k), [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i) gemm(product(i));
    });
  } else {
    share_products(batches, product_work(out.size, k), product(0), {},
                   [&](std::int64_t first, std::int64_t last, std::byte* workspace) {
                     for (std::int64_t i = first; i < last; ++i) simd().gemm(product(i), workspace);
                   });
  }
}

void CpuBackend::matmul(const View& a, const View& b, const View& out, Precision precision) {
  if (out.size == 0) return;
  if (a.shape[-1] == 0) return static_cast<void>(std::fill_n(out.data, out.bytes(), std::byte{0}));
  if (multiplied_in_bfloat16(*this, a, b, out, precision)) return;
  if (is_half(a.dtype) || is_half(b.dtype) || is_half(out.dtype)) return multiply_halves(*this, a, b, out);
  if (!multiplied_as_tiny(a, b, out)) multiply_batches(a, b, out);
}

void CpuBackend::mend_product(const View& a, const View& b, const View& out) {
  const std::int64_t k = a.shape[-1];
  if (out.size == 0 || k == 0) return;
  const std::int64_t m = out.shape[-2];
  const std::int64_t n = out.shape[-1];
  const Shape batch = dims_of(out.shape, 0, out.rank() - 2);
  const BatchedMatrix left(a, batch);
  const BatchedMatrix right(b, batch);
  parallel_for(out.size / (m * n), out.size, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t i = first; i < last; ++i)
      mend({out.dtype, m, n, k, left[i], right[i], out.data + i * m * n * size_of(out.dtype), n});
  });
}

}  // namespace tape::detail::cpu
