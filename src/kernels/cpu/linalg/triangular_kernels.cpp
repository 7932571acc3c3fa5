#include <limits>
#include <numeric>

#include "kernels/common/matrix_rules.h"
#include "kernels/cpu/linalg/batches.h"
#include "kernels/cpu/linalg/cpu_linear_algebra.h"
#include "kernels/cpu/linalg/triangular.h"

namespace tape::detail::cpu {
namespace {

template <class T>
bool holds_only_finite(const Submatrix<T>& x) {
  int outside = 0;
  for (std::int64_t i = 0; i < x.rows; ++i) {
    for (std::int64_t j = 0; j < x.columns; ++j)
      outside |= std::abs(x(i, j)) <= std::numeric_limits<T>::max() ? 0 : 1;
  }
  return outside == 0;
}

template <class T>
void fill_with_nan(const Submatrix<T>& x) {
  fill_matrix(x, std::numeric_limits<T>::quiet_NaN());
}

// A large factor is made as its transpose, whose rows suit the products.
template <class T>
bool write_cholesky(const Submatrix<T>& a, const Submatrix<T>& lower, const Workbench& bench) {
  const std::int64_t n = a.rows;
  if (n <= thresholds.plain_triangle) {
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t j = 0; j < n; ++j) lower(i, j) = j <= i ? a(i, j) / 2 + a(j, i) / 2 : 0;
    }
    return holds_only_finite(lower) && factor_definite(lower.transposed(), bench);
  }
  constexpr std::int64_t band = 32;
  for (std::int64_t top = 0; top < n; top += band) {
    const Submatrix<T> rows = lower.part(top, top, std::min(band, n - top), n - top);
    fill_matrix(lower.part(top, 0, rows.rows, top), 0);
    each_element(rows.rows, rows.columns, [rows, from = a.from(top, top)](std::int64_t i, std::int64_t j) {
      rows(i, j) = from(i, j) / 2 + from(j, i) / 2;
    });
    if (!holds_only_finite(rows)) return false;
  }
  if (!factor_definite(lower, bench)) return false;
  for (std::int64_t top = 0; top < n; top += band) {
    const Submatrix<T> rest = lower.from(top, top);
    each_element(rest.rows, std::min(band, n - top), [rest](std::int64_t i, std::int64_t j) {
      if (j < i) rest(i, j) = std::exchange(rest(j, i), 0);
    });
  }
  return true;
}

// Only a triangle that is finite can be called singular.
template <class T>
bool is_singular_triangle(const Submatrix<T>& lower) {
  bool singular = false;
  for (std::int64_t i = 0; i < lower.rows; ++i) singular = singular || lower(i, i) == 0;
  for (std::int64_t i = 0; i < lower.rows && singular; ++i)
    singular = holds_only_finite(lower.part(i, 0, 1, i + 1));
  return singular;
}

}  // namespace

void CpuLinearAlgebra::cholesky(const View& a, OnFailure on_failure, const View& lower) {
  visit_wide_float(a.dtype, [&]<class T>() {
    const MatrixBatch<T> from(a);
    const MatrixBatch<T> to(lower);
    each_matrix(a, {a.shape[-1]}, [&](std::int64_t i, const Workbench& bench) {
      if (write_cholesky(from[i], to[i], bench)) return;
      if (on_failure == OnFailure::raise && holds_only_finite(from[i]))
        fail_matrix(MatrixFault::not_positive_definite, batch_shape(a), i);
      fill_with_nan(to[i]);
    });
  });
}

void CpuLinearAlgebra::lu(const View& a, OnFailure on_failure, const View& factors, const View& pivots) {
  const std::int64_t n = a.shape[-1];
  visit_wide_float(a.dtype, [&]<class T>() {
    const MatrixBatch<T> from(a);
    const MatrixBatch<T> to(factors);
    each_matrix(a, {n}, [&](std::int64_t i, const Workbench& bench) {
      std::int32_t* const swaps = pivots.as<std::int32_t>() + i * n;
      copy_matrix(from[i], to[i]);
      if (!holds_only_finite(to[i])) {
        std::iota(swaps, swaps + n, 0);
        return fill_with_nan(to[i]);
      }
      if (factor_pivoted(to[i], 0, n, swaps, bench) || on_failure == OnFailure::go_on) return;
      if (on_failure == OnFailure::raise) fail_matrix(MatrixFault::singular, batch_shape(a), i);
      fill_with_nan(to[i]);
    });
  });
}

void CpuLinearAlgebra::determinant(const View& factors, const View& pivots, Views out) {
  visit_wide_float(factors.dtype, [&]<class T>() {
    const MatrixBatch<T> triangles(factors);
    const MatrixBatch<std::int32_t> swaps(pivots);
    parallel_for(out[0]->size, factors.size, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i) {
        const Submatrix<T> upper = triangles[i];
        PivotProduct product;
        for (std::int64_t k = 0; k < upper.rows; ++k)
          product.multiply(swaps[i](0, k) == k ? upper(k, k) : -upper(k, k));
        out[0]->as<T>()[i] = static_cast<T>(out.size() == 1 ? product.value() : product.sign());
        if (out.size() == 2) out[1]->as<T>()[i] = static_cast<T>(product.log_abs());
      }
    });
  });
}

void CpuLinearAlgebra::solve_factored(const View& factors, const View& pivots, bool transposed, const View& b,
                                      const View& x) {
  const std::int64_t n = factors.shape[-1];
  const Tensor copy = factors.dense || as_matrix(factors) ? Tensor() : copy_of(factors, factors.dtype);
  visit_wide_float(x.dtype, [&]<class T>() {
    const MatrixBatch<T> triangles(copy.defined() ? impl_of(copy) : factors, x);
    const MatrixBatch<std::int32_t> swaps(pivots, x);
    const MatrixBatch<T> from(b, x);
    const MatrixBatch<T> to(x);
    each_matrix(x, {n}, [&](std::int64_t i, const Workbench& bench) {
      const Submatrix<T> both = transposed ? triangles[i].transposed() : triangles[i];
      const Submatrix<T> solution = to[i];
      const Submatrix<std::int32_t> partners = swaps[i];
      copy_matrix(from[i], solution);
      for (std::int64_t k = 0; k < n && !transposed; ++k) swap_rows(solution, k, partners(0, k));
      solve_in_place(both, {.upper = false, .unit_diagonal = !transposed}, solution, bench);
      solve_in_place(both, {.upper = true, .unit_diagonal = transposed}, solution, bench);
      for (std::int64_t k = n; transposed && k-- > 0;) swap_rows(solution, k, partners(0, k));
    });
  });
}

void CpuLinearAlgebra::solve_triangular(const View& a, bool upper, bool checks, const View& b,
                                        const View& x) {
  const Tensor copy = a.dense || as_matrix(a) ? Tensor() : copy_of(a, a.dtype);
  visit_wide_float(x.dtype, [&]<class T>() {
    if (checks) {
      const MatrixBatch<T> given(a);
      for (std::int64_t i = 0, count = extent_product(a.shape, 0, a.rank() - 2); i < count; ++i) {
        if (is_singular_triangle(upper ? given[i].transposed() : given[i]))
          fail_matrix(MatrixFault::singular, batch_shape(a), i);
      }
    }
    const MatrixBatch<T> triangles(copy.defined() ? impl_of(copy) : a, x);
    const MatrixBatch<T> from(b, x);
    const MatrixBatch<T> to(x);
    each_matrix(x, {a.shape[-1]}, [&](std::int64_t i, const Workbench& bench) {
      copy_matrix(from[i], to[i]);
      solve_in_place(triangles[i], {upper}, to[i], bench);
    });
  });
}

}  // namespace tape::detail::cpu
