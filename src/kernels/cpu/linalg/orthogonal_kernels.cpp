// These work in float64 whatever they are given.
#include <bit>
#include <limits>

#include "kernels/common/matrix_rules.h"
#include "kernels/cpu/linalg/batches.h"
#include "kernels/cpu/linalg/cpu_linear_algebra.h"
#include "kernels/cpu/linalg/rotations.h"

namespace tape::detail::cpu {
namespace {

// The multiplications for each element, over the order.
constexpr std::int64_t iteration_depth = 32;

// Copies a, times the power of two that takes its largest element near 2^400. There no square overflows, and
// few vanish. Returns what undoes that, or NaN if a is not finite.
template <class T>
double copy_scaled(const Submatrix<T>& a, const Submatrix<double>& to) {
  constexpr int fraction_bits = 52;
  constexpr std::int64_t bias = 1023;
  std::int64_t largest = 0;
  each_element(a.rows, a.columns, [&](std::int64_t i, std::int64_t j) {
    largest = std::max(largest, std::bit_cast<std::int64_t>(std::abs(to(i, j) = a(i, j))));
  });
  const std::int64_t exponent = (largest >> fraction_bits) - bias;
  if (exponent > bias) return std::numeric_limits<double>::quiet_NaN();
  const std::int64_t shift = std::min<std::int64_t>(400 - exponent, 1000);
  const auto scale = std::bit_cast<double>((bias + shift) << fraction_bits);
  for (std::int64_t i = 0; i < a.rows * a.columns; ++i) to.data[i] *= scale;
  return std::bit_cast<double>((bias - shift) << fraction_bits);
}

template <class T>
void give_nan(std::initializer_list<Submatrix<T>> outputs) {
  for (const Submatrix<T>& out : outputs) fill_matrix(out, std::numeric_limits<T>::quiet_NaN());
}

template <class T>
void write_qr(const Submatrix<T>& a, const Submatrix<T>& q, const Submatrix<T>& r, Workbench bench) {
  const Submatrix<double> columns = bench.take(a.columns, a.rows);
  const Submatrix<double> basis = bench.take(r.rows, a.rows);
  const double unit = copy_scaled(a.transposed(), columns);
  if (std::isnan(unit)) return give_nan({q, r});
  reduce_to_triangle(columns, basis, bench);
  double* const signs = bench.take(1, r.rows).data;
  for (std::int64_t i = 0; i < r.rows; ++i) signs[i] = std::copysign(1.0, columns(i, i));
  each_element(q.rows, q.columns,
               [=](std::int64_t i, std::int64_t j) { q(i, j) = static_cast<T>(basis(j, i) * signs[j]); });
  each_element(r.rows, r.columns, [=](std::int64_t i, std::int64_t j) {
    r(i, j) = j < i ? 0 : static_cast<T>(columns(j, i) * signs[i] * unit);
  });
}

template <class T>
bool write_eigh(const Submatrix<T>& a, const Submatrix<T>& values, const Submatrix<T>& vectors,
                Workbench bench) {
  const std::int64_t n = a.rows;
  const Submatrix<double> matrix = bench.take(n, n);
  const Submatrix<double> basis = bench.take(n, n);
  const Band band{bench.take(1, n).data, bench.take(1, n).data};
  const double unit = copy_scaled(a, basis);
  if (std::isnan(unit)) {
    give_nan({values, vectors});
    return true;
  }
  each_element(n, n, [=](std::int64_t i, std::int64_t j) { matrix(i, j) = (basis(i, j) + basis(j, i)) / 2; });
  reduce_to_tridiagonal(matrix, band, basis, bench);
  if (!diagonalize_tridiagonal(band, basis, bench)) return false;
  for (std::int64_t i = 0; i < n; ++i) values(0, i) = static_cast<T>(band.diagonal[i] * unit);
  copy_matrix(basis.transposed(), vectors);
  return true;
}

// For a matrix that is no taller than wide. A wider one is made square first.
template <class T>
bool write_svd(const Submatrix<T>& a, const Submatrix<T>& u, const Submatrix<T>& s, const Submatrix<T>& vt,
               Workbench bench) {
  const std::int64_t n = a.rows;
  const bool wide = a.columns > n;
  const Submatrix<double> matrix = bench.take(n, a.columns);
  const Submatrix<double> span = bench.take(wide ? n : 0, a.columns);
  const Submatrix<double> left = bench.take(n, n);
  const Submatrix<double> right = bench.take(n, n);
  const Band band{bench.take(1, n).data, bench.take(1, n).data};
  const double unit = copy_scaled(a, matrix);
  if (std::isnan(unit)) {
    give_nan({u, s, vt});
    return true;
  }
  if (wide) reduce_to_triangle(matrix, span, bench);
  reduce_to_bidiagonal(matrix.first(n, n), band, left, right, bench);
  if (!diagonalize_bidiagonal(band, left, right, bench)) return false;
  for (std::int64_t i = 0; i < n; ++i) s(0, i) = static_cast<T>(band.diagonal[i] * unit);
  if (wide) bench.multiply(right, span, matrix);
  copy_matrix(left.transposed(), u);
  copy_matrix(wide ? matrix : right, vt);
  return true;
}

template <class T>
Submatrix<T> values_at(const View& values, std::int64_t i) {
  const std::int64_t n = values.shape[-1];
  return {values.as<T>() + i * n, 1, n, n};
}

}  // namespace

void CpuLinearAlgebra::qr(const View& a, const View& q, const View& r) {
  const std::int64_t m = a.shape[-2];
  const std::int64_t n = a.shape[-1];
  const std::int64_t k = std::min(m, n);
  visit_wide_float(a.dtype, [&]<class T>() {
    const MatrixBatch<T> from(a), to_q(q), to_r(r);
    each_matrix(a, {4 * k, m * (n + k) + reflection_memory(k, std::max(m, n))},
                [&](std::int64_t i, const Workbench& bench) { write_qr(from[i], to_q[i], to_r[i], bench); });
  });
}

void CpuLinearAlgebra::eigh(const View& a, const View& values, const View& vectors) {
  const std::int64_t n = a.shape[-1];
  const MatrixCost cost{iteration_depth * n,
                        2 * n * (n + 1) + std::max(reflection_memory(n, n), rotation_memory(n))};
  visit_wide_float(a.dtype, [&]<class T>() {
    const MatrixBatch<T> from(a), to(vectors);
    each_matrix(a, cost, [&](std::int64_t i, const Workbench& bench) {
      if (!write_eigh(from[i], values_at<T>(values, i), to[i], bench))
        fail_matrix(MatrixFault::not_converged, batch_shape(a), i);
    });
  });
}

void CpuLinearAlgebra::svd(const View& a, const View& u, const View& s, const View& vt) {
  const std::int64_t k = s.shape[-1];
  const std::int64_t longer = std::max(a.shape[-2], a.shape[-1]);
  const bool tall = a.shape[-2] > k;
  const MatrixCost cost{iteration_depth * k, (longer > k ? 2 : 1) * k * longer + 2 * k * (k + 1) +
                                                 std::max(reflection_memory(k, longer), rotation_memory(k))};
  visit_wide_float(a.dtype, [&]<class T>() {
    const MatrixBatch<T> from(a), to_u(u), to_vt(vt);
    each_matrix(a, cost, [&](std::int64_t i, const Workbench& bench) {
      const Submatrix<T> values = values_at<T>(s, i);
      if (!(tall ? write_svd(from[i].transposed(), to_vt[i].transposed(), values, to_u[i].transposed(), bench)
                 : write_svd(from[i], to_u[i], values, to_vt[i], bench)))
        fail_matrix(MatrixFault::not_converged, batch_shape(a), i);
    });
  });
}

}  // namespace tape::detail::cpu
