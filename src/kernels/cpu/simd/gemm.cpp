#include <Eigen/Core>

#include "kernels/cpu/simd/blocked_product.h"
#include "kernels/cpu/simd/half_vector_product.h"
#include "kernels/cpu/simd/layer_product.h"
#include "kernels/cpu/simd/registers.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class T, int order>
void matrix_times_vector(const MatrixOperand& matrix, std::int64_t rows, std::int64_t columns,
                         const std::byte* x, std::byte* out, Joining joining) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, order>;
  using Vector = Eigen::Matrix<T, Eigen::Dynamic, 1>;
  const Eigen::Map<const Matrix, 0, Eigen::OuterStride<>> left(reinterpret_cast<const T*>(matrix.data), rows,
                                                               columns, matrix.leading);
  const Eigen::Map<const Vector> right(reinterpret_cast<const T*>(x), columns);
  Eigen::Map<Vector> result(reinterpret_cast<T*>(out), rows);
  if (joining == Joining::replaces) result.setZero();
  result.noalias() += T(joining == Joining::subtracts ? -1 : 1) * (left * right);
}

// Row i is factors[i * step] times `row`. Adding 0 gives a zero the sign that a sum would.
template <class T>
[[gnu::flatten]] void outer_product(const std::byte* factors, std::int64_t step, std::int64_t rows,
                                    const std::byte* row, std::int64_t columns, std::byte* out,
                                    std::int64_t leading) {
  using Math = Registers<T>;
  for (std::int64_t i = 0; i < rows; ++i) {
    const T factor = reinterpret_cast<const T*>(factors)[i * step];
    Math::for_each(0, columns, [=](std::int64_t j, std::int64_t n) {
      Math::store(reinterpret_cast<T*>(out) + i * leading + j,
                  factor * Math::load(reinterpret_cast<const T*>(row) + j, n) + 0, n);
    });
  }
}

template <class T>
T dot_product(const std::byte* a, const std::byte* b, std::int64_t count) {
  using Vector = Eigen::Map<const Eigen::Matrix<T, Eigen::Dynamic, 1>>;
  return Vector(reinterpret_cast<const T*>(a), count).dot(Vector(reinterpret_cast<const T*>(b), count));
}

bool has_one_dense_row(const Gemm& product) {
  return product.m == 1 && (!product.a.transposed || product.a.leading == 1);
}
bool has_one_dense_column(const Gemm& product) {
  return product.n == 1 && (product.b.transposed || product.b.leading == 1) && product.out_leading == 1 &&
         !is_half(product.b_dtype);
}

template <class T>
void float_gemm(const Gemm& product, std::byte* workspace) {
  const auto& [dtype, m, n, k, a, b, out, out_leading, addend, addend_leading, rectifies, joining, a_dtype,
               b_dtype] = product;
  constexpr auto by_rows = matrix_times_vector<T, Eigen::RowMajor>;
  constexpr auto by_columns = matrix_times_vector<T, Eigen::ColMajor>;
  const bool only_scales = k == 1 && addend == nullptr && !rectifies && joining == Joining::replaces;
  const std::int64_t a_step = a.transposed ? 1 : a.leading;
  if (only_scales && n == 1 && a_step == 1 && out_leading == 1)
    return outer_product<T>(b.data, 0, 1, a.data, m, out, 0);
  if (only_scales && (!b.transposed || b.leading == 1))
    return outer_product<T>(a.data, a_step, m, b.data, n, out, out_leading);
  if (has_one_dense_row(product) && has_one_dense_column(product) && joining == Joining::replaces) {
    *reinterpret_cast<T*>(out) = dot_product<T>(a.data, b.data, k) + 0;
  } else if (has_one_dense_row(product)) {
    (b.transposed || (n == 1 && b.leading == 1) ? by_rows : by_columns)(b, n, k, a.data, out, joining);
  } else if (has_one_dense_column(product)) {
    (a.transposed ? by_columns : by_rows)(a, m, k, b.data, out, joining);
  } else {
    return BlockedProduct<T>::template run<T>(product, reinterpret_cast<T*>(workspace));
  }
  T* results = reinterpret_cast<T*>(out);
  const std::int64_t step = m == 1 ? 1 : addend_leading;
  for (std::int64_t i = 0; addend != nullptr && i < m * n; ++i)
    results[i] += reinterpret_cast<const T*>(addend)[i * step];
  for (std::int64_t i = 0; rectifies && i < m * n; ++i) results[i] = results[i] <= 0 ? 0 : results[i];
}

// With neither an addend nor a relu.
template <class Half>
void half_gemm(const Gemm& product, std::byte* workspace) {
  if (!has_one_dense_row(product))
    return BlockedProduct<float>::run<Half>(product, reinterpret_cast<float*>(workspace));
  if (product.joining == Joining::replaces)
    std::fill_n(reinterpret_cast<float*>(product.out), product.n, 0.0F);
  HalfVectorProduct<Half>::add(product, product.joining == Joining::subtracts ? -1 : 1);
}

// T is unsigned, so that the sums wrap. The innermost loop follows b as it lies, and the compiler vectorises
// it.
template <class T>
void integer_gemm(const Gemm product) {
  const std::int64_t step = product.a.transposed ? product.a.leading : 1;
  const auto* b = reinterpret_cast<const T*>(product.b.data);
  for (std::int64_t i = 0; i < product.m; ++i) {
    const T* a =
        reinterpret_cast<const T*>(product.a.data) + i * (product.a.transposed ? 1 : product.a.leading);
    T* __restrict row = reinterpret_cast<T*>(product.out) + i * product.out_leading;
    std::fill_n(row, product.n, T{0});
    for (std::int64_t j = 0; product.b.transposed && j < product.n; ++j) {
      for (std::int64_t inner = 0; inner < product.k; ++inner)
        row[j] += a[inner * step] * b[j * product.b.leading + inner];
    }
    for (std::int64_t inner = 0; !product.b.transposed && inner < product.k; ++inner) {
      for (std::int64_t j = 0; j < product.n; ++j)
        row[j] += a[inner * step] * b[inner * product.b.leading + j];
    }
  }
}

}  // namespace

std::int64_t product_workspace(const Gemm& product) {
  if (has_one_dense_row(product) || has_one_dense_column(product)) return 0;
  switch (product.dtype) {
    case DType::float32: return BlockedProduct<float>::workspace_bytes(product);
    case DType::float64: return BlockedProduct<double>::workspace_bytes(product);
    default: return 0;
  }
}

// Here, so that the tiles are compiled once.
const LayerLoops& find_layer_loops() {
  static constexpr LayerLoops loops = {LayerProduct::width,    LayerProduct::packed_size,
                                       LayerProduct::pack,     LayerProduct::workspace_size,
                                       LayerProduct::multiply, convolve_depthwise};
  return loops;
}

void multiply_matrices(const Gemm& product, std::byte* workspace) {
  switch (product.b_dtype) {
    case DType::float16: return half_gemm<Float16>(product, workspace);
    case DType::bfloat16: return half_gemm<BFloat16>(product, workspace);
    case DType::float32: return float_gemm<float>(product, workspace);
    case DType::float64: return float_gemm<double>(product, workspace);
    case DType::int32: return integer_gemm<std::uint32_t>(product);
    case DType::int64: return integer_gemm<std::uint64_t>(product);
    default: return integer_gemm<std::uint8_t>(product);
  }
}

}  // namespace tape::detail::cpu::TAPE_SIMD
