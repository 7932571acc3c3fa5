#include "kernels/cpu/matmul.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

constexpr std::int64_t multiplications_per_copy = 8;
// oneDNN allocates in every call. Below this size ours is as fast, and a training step stays clear of malloc.
constexpr std::int64_t least_onednn_work = (std::int64_t{1} << 27) / multiplications_per_copy;

// The last two axes as a library can read them in place, if it can.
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

// One side of a batched product: its matrices, and where each batch finds its own.
class BatchedMatrix {
 public:
  BatchedMatrix(const View& x, const Shape& batch)
      : offsets_(element_count(batch)), element_(size_of(compute_dtype(x.dtype))) {
    const std::optional<MatrixOperand> in_place = is_half(x.dtype) ? std::nullopt : as_matrix(x);
    if (!in_place) copy_ = copy_of(x, compute_dtype(x.dtype));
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
  return product.dtype == DType::float32 &&
         product_work(product.m * product.n, product.k) >= least_onednn_work && onednn_in_use();
}

// Calls body(first, last, workspace) on ranges that cover [0, count). The workspace is taken on this thread,
// so that the memory in use does not depend on timing.
template <class Body>
void share_products(std::int64_t count, std::int64_t work, const Gemm& largest, const Body& body) {
  const std::int64_t parts = parallel_parts(count, work);
  const std::int64_t bytes = simd().gemm_workspace(largest);
  const Scratch<std::byte> workspace(parts * bytes);
  parallel_for(parts, work, [&](std::int64_t first, std::int64_t last) {
    body(part_start(count, parts, first), part_start(count, parts, last), workspace.data() + first * bytes);
  });
}

// Threads take bands of the output's longer side, in whole tiles.
void banded_gemm(const Gemm& whole, std::int64_t work) {
  const bool by_rows = whole.m >= whole.n;
  const std::int64_t extent = by_rows ? whole.m : whole.n;
  const std::int64_t tile = by_rows ? 6 : 16;
  const std::int64_t element = size_of(whole.dtype);
  share_products(divide_up(extent, tile), work, whole,
                 [&](std::int64_t first_tile, std::int64_t last_tile, std::byte* workspace) {
                   const std::int64_t first = first_tile * tile;
                   Gemm band = whole;
                   MatrixOperand& cut = by_rows ? band.a : band.b;
                   (by_rows ? band.m : band.n) = std::min(last_tile * tile, extent) - first;
                   cut.data += first * (cut.transposed == by_rows ? 1 : cut.leading) * element;
                   band.out += first * (by_rows ? band.out_leading : 1) * element;
                   simd().gemm(band, workspace);
                 });
}

// Terms with a factor of 0 are left out.
template <class T>
T sparse_dot(const T* a, std::int64_t a_step, const T* b, std::int64_t b_step, std::int64_t count) {
  T total = 0;
  for (std::int64_t i = 0; i < count && !std::isnan(total); ++i) {
    if (a[i * a_step] != 0 && b[i * b_step] != 0) total += a[i * a_step] * b[i * b_step];
  }
  return total;
}

template <class T>
void mend_matrix(MatrixOperand a, MatrixOperand b, std::int64_t m, std::int64_t n, std::int64_t k, T* out) {
  int damaged = 0;
  for (std::int64_t i = 0; i < m * n; ++i) damaged |= std::isnan(out[i]) ? 1 : 0;
  for (std::int64_t i = 0; damaged != 0 && i < m * n; ++i) {
    if (!std::isnan(out[i])) continue;
    const T* row = reinterpret_cast<const T*>(a.data) + i / n * (a.transposed ? 1 : a.leading);
    const T* column = reinterpret_cast<const T*>(b.data) + i % n * (b.transposed ? b.leading : 1);
    out[i] = sparse_dot(row, a.transposed ? a.leading : 1, column, b.transposed ? 1 : b.leading, k);
  }
}

}  // namespace

std::int64_t product_work(std::int64_t outputs, std::int64_t k) {
  return static_cast<std::int64_t>(std::min(static_cast<double>(outputs) * static_cast<double>(k), 0x1p62)) /
         multiplications_per_copy;
}

void gemm(const Gemm& product) {
  const std::int64_t work = product_work(product.m * product.n, product.k);
  if (suits_onednn(product)) return onednn_gemm(product, available_threads());
  banded_gemm(product, work);
}

void CpuBackend::matmul(const View& a, const View& b, const View& out) {
  if (out.size == 0) return;
  const std::int64_t m = out.shape[-2];
  const std::int64_t n = out.shape[-1];
  const std::int64_t k = a.shape[-1];
  if (k == 0) return static_cast<void>(std::fill_n(out.data, out.bytes(), std::byte{0}));

  const Shape batch = dims_of(out.shape, 0, out.rank() - 2);
  const BatchedMatrix left(a, batch);
  const BatchedMatrix right(b, batch);
  const Tensor widened = is_half(out.dtype) ? detail::allocate(out.with(DType::float32)) : Tensor();
  const View& result = widened.defined() ? impl_of(widened) : out;
  const auto product = [&](std::int64_t i) -> Gemm {
    return {result.dtype, m, n, k, left[i], right[i], result.data + i * m * n * size_of(result.dtype), n};
  };
  // With too few batches to go round, each product is threaded instead.
  const std::int64_t batches = out.size / (m * n);
  if (batches == 1 || batches < available_threads() || suits_onednn(product(0))) {
    for (std::int64_t i = 0; i < batches; ++i) gemm(product(i));
  } else {
    share_products(batches, product_work(out.size, k), product(0),
                   [&](std::int64_t first, std::int64_t last, std::byte* workspace) {
                     for (std::int64_t i = first; i < last; ++i) simd().gemm(product(i), workspace);
                   });
  }
  if (widened.defined()) copy(result, out);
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
    for (std::int64_t i = first; i < last; ++i) {
      if (out.dtype == DType::float32) {
        mend_matrix(left[i], right[i], m, n, k, out.as<float>() + i * m * n);
      } else {
        mend_matrix(left[i], right[i], m, n, k, out.as<double>() + i * m * n);
      }
    }
  });
}

}  // namespace tape::detail::cpu
