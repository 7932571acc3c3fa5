#include <Eigen/Core>

#include "kernels/cpu/simd/loops.h"
#include "tape/core/element_functions.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class T, int order>
using MatrixMap =
    Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, order>, 0, Eigen::OuterStride<>>;

template <class T, class Body>
void with_matrix(const MatrixOperand& operand, std::int64_t rows, std::int64_t columns, Body body) {
  // One map type for inputs and outputs halves what Eigen instantiates. Nothing is written through it.
  T* data = const_cast<T*>(reinterpret_cast<const T*>(operand.data));
  if (operand.transposed) {
    body(MatrixMap<T, Eigen::ColMajor>(data, rows, columns, operand.leading));
  } else {
    body(MatrixMap<T, Eigen::RowMajor>(data, rows, columns, operand.leading));
  }
}

template <class T>
void float_gemm(const Gemm& product) {
  MatrixMap<T, Eigen::RowMajor> out(reinterpret_cast<T*>(product.out), product.m, product.n,
                                    product.out_leading);
  with_matrix<T>(product.a, product.m, product.k, [&](const auto& a) {
    with_matrix<T>(product.b, product.k, product.n, [&](const auto& b) { out.noalias() = a * b; });
  });
}

// T is unsigned, so that the sums wrap.
template <class T>
void integer_gemm(const Gemm& product) {
  const auto element = [](const MatrixOperand& operand, std::int64_t row, std::int64_t column) {
    const std::int64_t at =
        operand.transposed ? column * operand.leading + row : row * operand.leading + column;
    return reinterpret_cast<const T*>(operand.data)[at];
  };
  for (std::int64_t i = 0; i < product.m; ++i) {
    T* row = reinterpret_cast<T*>(product.out) + i * product.out_leading;
    std::fill_n(row, product.n, T{0});
    for (std::int64_t inner = 0; inner < product.k; ++inner) {
      const T a = element(product.a, i, inner);
      for (std::int64_t j = 0; j < product.n; ++j) row[j] += a * element(product.b, inner, j);
    }
  }
}

}  // namespace

void eigen_gemm(const Gemm& product) {
  switch (product.dtype) {
    case DType::float32: return float_gemm<float>(product);
    case DType::float64: return float_gemm<double>(product);
    case DType::int32: return integer_gemm<std::uint32_t>(product);
    case DType::int64: return integer_gemm<std::uint64_t>(product);
    default: return integer_gemm<std::uint8_t>(product);
  }
}

}  // namespace tape::detail::cpu::TAPE_SIMD
