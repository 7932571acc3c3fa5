// A library call for each of many small matrices would be all launch time, so those take one launch together.
#include "kernels/common/matrix_rules.h"
#include "kernels/cuda/library_memory.h"
#include "kernels/cuda/plain_factors.cuh"
#include "kernels/cuda/staged_matrices.cuh"
#include "tape/core/thresholds.h"

namespace tape::detail::cuda {
namespace {

bool is_batched(const View& a) {
  return std::max(a.shape[-2], a.shape[-1]) <= thresholds.device_batched_side;
}

template <class T>
__global__ void cholesky_kernel(const ColumnMatrices<T> a) {
  for (const std::int64_t i : thread_share(a.count)) a.info[i] = plain_cholesky<T>({a[i], a.rows}, a.rows);
}

template <class T>
__global__ void lu_kernel(const ColumnMatrices<T> a, int* pivots) {
  for (const std::int64_t i : thread_share(a.count))
    a.info[i] = plain_lu<T>({a[i], a.rows}, a.rows, pivots + i * a.rows);
}

__global__ void reflect_kernel(const ColumnMatrices<double> a, int k, double* weights) {
  for (const std::int64_t i : thread_share(a.count))
    plain_reflect({a[i], a.rows}, a.rows, a.columns, weights + i * k);
}

__global__ void basis_kernel(const ColumnMatrices<double> a, int k, const double* weights) {
  for (const std::int64_t i : thread_share(a.count)) plain_basis({a[i], a.rows}, a.rows, k, weights + i * k);
}

template <class T>
__global__ void determinant_kernel(const T* factors, const int* pivots, std::int64_t count, std::int64_t n,
                                   T* first, T* log_abs) {
  for (const std::int64_t i : thread_share(count)) {
    PivotProduct product;
    for (std::int64_t k = 0; k < n; ++k) {
      const T pivot = factors[(i * n + k) * n + k];
      product.multiply(pivots[i * n + k] == k + 1 ? pivot : -pivot);
    }
    first[i] = static_cast<T>(log_abs == nullptr ? product.value() : product.sign());
    if (log_abs != nullptr) log_abs[i] = static_cast<T>(product.log_abs());
  }
}

// In these two a thread takes one column of one system.
template <class T>
__global__ void swap_rows_kernel(const int* pivots, bool backwards, std::int64_t count, std::int64_t n,
                                 std::int64_t k, T* x) {
  for (const std::int64_t at : thread_share(count * k)) {
    T* const column = x + at / k * n * k + at % k;
    for (std::int64_t step = 0; step < n; ++step) {
      const std::int64_t i = backwards ? n - 1 - step : step;
      exchange_elements(column[i * k], column[(pivots[at / k * n + i] - 1) * k]);
    }
  }
}

template <class T>
__global__ void substitute_kernel(const TriangularSystem first, std::int64_t count) {
  const std::int64_t n = first.n;
  const std::int64_t k = first.k;
  const std::int64_t down = first.column_major ? 1 : n;
  const std::int64_t across = first.column_major ? n : 1;
  for (const std::int64_t at : thread_share(count * k)) {
    const T* const t = reinterpret_cast<const T*>(first.t) + at / k * n * n;
    T* const column = reinterpret_cast<T*>(first.x) + at / k * n * k + at % k;
    for (std::int64_t step = 0; step < n; ++step) {
      const std::int64_t i = first.upper ? n - 1 - step : step;
      T rest = column[i * k];
      for (std::int64_t known = 0; known < step; ++known) {
        const std::int64_t j = first.upper ? n - 1 - known : known;
        rest -= t[i * down + j * across] * column[j * k];
      }
      column[i * k] = first.unit_diagonal ? rest : rest / t[i * (n + 1)];
    }
  }
}

// Only a triangle that is finite can be called singular.
template <class T>
__global__ void check_triangles_kernel(const T* a, std::int64_t count, std::int64_t n, bool upper,
                                       const FaultTicket ticket) {
  for (const std::int64_t matrix : thread_share(count)) {
    const T* const t = a + matrix * n * n;
    bool singular = false;
    for (std::int64_t i = 0; i < n; ++i) singular = singular || t[i * (n + 1)] == 0;
    for (std::int64_t i = 0; i < n && singular; ++i) {
      for (std::int64_t j = 0; j <= i; ++j)
        singular = singular && std::isfinite(t[upper ? j * n + i : i * n + j]);
    }
    if (singular) report_bad_index(ticket, matrix, 0);
  }
}

View with_batch_like(const View& x, const View& like) {
  return x.broadcast(joined(dims_of(batch_shape(like)), {x.shape[-2], x.shape[-1]}));
}

struct Triangles {
  bool column_major, upper, unit_diagonal;
};

// `t` is dense. Small matrices are copied for each system that shares them, and large ones are not.
void solve_all(const Queue& queue, const View& t, Triangles form, const View& x) {
  const std::int64_t n = t.shape[-1];
  const std::int64_t count = x.size / (n * x.shape[-1]);
  const View each = with_batch_like(t, x);
  TriangularSystem system{x.dtype,           n,          x.shape[-1],        t.data,
                          form.column_major, form.upper, form.unit_diagonal, x.data};
  if (is_batched(t)) {
    const DenseInput dense(each);
    system.t = dense->data;
    return visit_wide_float(x.dtype, [&]<class T>() {
      queue.launch(substitute_kernel<T>, grid_for(count * system.k), system, count);
    });
  }
  for (std::int64_t i = 0; i < count; ++i, system.x += x.bytes() / count) {
    system.t = t.data;
    for (std::int64_t axis = x.rank() - 2, rest = i; axis-- > 0; rest /= x.shape[axis])
      system.t += rest % x.shape[axis] * each.strides[axis] * size_of(t.dtype);
    queue->blas.solve(system);
  }
}

Workspace doubles(const Queue& queue, std::int64_t count) {
  return queue.workspace(checked_multiply(count, sizeof(double)));
}

}  // namespace

void CudaLinearAlgebra::cholesky(const View& a, OnFailure on_failure, const View& lower) {
  const Queue queue(gpu_);
  with_library_memory(queue->pool, [&] {
    visit_wide_float(a.dtype, [&]<class T>() {
      const StagedMatrices<T> staged(queue, a, {.symmetric = true});
      const ColumnMatrices<T>& matrices = staged.matrices();
      is_batched(a) ? queue.launch(cholesky_kernel<T>, grid_for(matrices.count), matrices)
                    : queue->solver.cholesky(matrices);
      if (on_failure == OnFailure::raise) staged.report(MatrixFault::not_positive_definite);
      staged.write(staged.source(FactorSource<T>::Part::lower), lower);
    });
  });
}

void CudaLinearAlgebra::lu(const View& a, OnFailure on_failure, const View& factors, const View& pivots) {
  const Queue queue(gpu_);
  with_library_memory(queue->pool, [&] {
    visit_wide_float(a.dtype, [&]<class T>() {
      const StagedMatrices<T> staged(queue, a, {});
      const ColumnMatrices<T>& matrices = staged.matrices();
      is_batched(a) ? queue.launch(lu_kernel<T>, grid_for(matrices.count), matrices, pivots.as<int>())
                    : queue->solver.lu(matrices, pivots.as<int>());
      if (on_failure == OnFailure::raise) staged.report(MatrixFault::singular);
      FactorSource<T> as_they_lie = staged.source();
      std::swap(as_they_lie.down, as_they_lie.across);
      staged.write(as_they_lie, factors, on_failure != OnFailure::go_on);
    });
  });
}

void CudaLinearAlgebra::determinant(const View& factors, const View& pivots, Views out) {
  const Queue queue(gpu_);
  const DenseInput triangles(factors);
  const DenseInput swaps(pivots);
  visit_wide_float(factors.dtype, [&]<class T>() {
    const bool is_empty = factors.size == 0;
    queue.launch(determinant_kernel<T>, grid_for(out[0]->size), is_empty ? nullptr : triangles->as<const T>(),
                 is_empty ? nullptr : swaps->as<const int>(), out[0]->size, factors.shape[-1],
                 out[0]->as<T>(), out.size() == 2 ? out[1]->as<T>() : nullptr);
  });
}

void CudaLinearAlgebra::solve_factored(const View& factors, const View& pivots, bool transposed,
                                       const View& b, const View& x) {
  const Queue queue(gpu_);
  const DenseInput both(factors);
  const View pivots_of_each = with_batch_like(pivots, x);
  const DenseInput swaps(pivots_of_each);
  const auto swap_rows = [&] {
    const std::int64_t n = x.shape[-2];
    visit_wide_float(x.dtype, [&]<class T>() {
      queue.launch(swap_rows_kernel<T>, grid_for(x.size / n), swaps->as<const int>(), transposed,
                   swaps->size / n, n, x.shape[-1], x.as<T>());
    });
  };
  with_library_memory(queue->pool, [&] {
    backend_for(x.device).copy(b, x);
    if (!transposed) swap_rows();
    solve_all(queue, *both, {.column_major = !transposed, .upper = false, .unit_diagonal = !transposed}, x);
    solve_all(queue, *both, {.column_major = !transposed, .upper = true, .unit_diagonal = transposed}, x);
    if (transposed) swap_rows();
  });
}

void CudaLinearAlgebra::solve_triangular(const View& a, bool upper, bool checks, const View& b,
                                         const View& x) {
  const Queue queue(gpu_);
  const DenseInput dense(a);
  const std::int64_t n = a.shape[-1];
  if (checks) {
    visit_wide_float(a.dtype, [&]<class T>() {
      queue.launch(check_triangles_kernel<T>, grid_for(a.size / (n * n)), dense->as<const T>(),
                   a.size / (n * n), n, upper, queue->faults.expect(batch_shape(a), MatrixFault::singular));
    });
  }
  with_library_memory(queue->pool, [&] {
    backend_for(x.device).copy(b, x);
    solve_all(queue, *dense, {.column_major = false, .upper = upper, .unit_diagonal = false}, x);
  });
}

void CudaLinearAlgebra::qr(const View& a, const View& q, const View& r) {
  const Queue queue(gpu_);
  with_library_memory(queue->pool, [&] {
    const StagedMatrices<double> staged(queue, a, {.scales = true});
    const ColumnMatrices<double>& matrices = staged.matrices();
    const int k = std::min(matrices.rows, matrices.columns);
    const Workspace weights = doubles(queue, std::int64_t{matrices.count} * k);
    is_batched(a)
        ? queue.launch(reflect_kernel, grid_for(matrices.count), matrices, k, weights.data<double>())
        : queue->solver.reflect(matrices, weights.data<double>());
    const Tensor triangles =
        copy_of(View({{a.size}, DType::float64, a.device}, matrices.data), DType::float64);
    FactorSource<double> from = staged.source(FactorSource<double>::Part::upper);
    from.signs = impl_of(triangles).as<const double>();
    from.has_scale = true;
    staged.write(from, r);
    is_batched(a)
        ? queue.launch(basis_kernel, grid_for(matrices.count), matrices, k, weights.data<const double>())
        : queue->solver.form_basis(matrices, weights.data<double>());
    from.part = FactorSource<double>::Part::all;
    from.has_scale = false;
    staged.write(from, q);
  });
}

void CudaLinearAlgebra::eigh(const View& a, const View& values, const View& vectors) {
  const Queue queue(gpu_);
  with_library_memory(queue->pool, [&] {
    const StagedMatrices<double> staged(queue, a, {.symmetric = true, .scales = true});
    const Workspace found = doubles(queue, values.size);
    queue->solver.eigh(staged.matrices(), found.data<double>(), is_batched(a));
    staged.report(MatrixFault::not_converged);
    staged.write(
        {.data = found.data<double>(), .batch_step = a.shape[-1], .down = 0, .across = 1, .has_scale = true},
        values);
    staged.write(staged.source(), vectors);
  });
}

// cuSOLVER takes no wide matrix, so that is factored as its transpose, and the sides change places.
void CudaLinearAlgebra::svd(const View& a, const View& u, const View& s, const View& vt) {
  const Queue queue(gpu_);
  const bool wide = a.shape[-1] > a.shape[-2];
  AxisSet rows;
  rows.insert(a.rank() - 2);
  with_library_memory(queue->pool, [&] {
    const StagedMatrices<double> staged(queue, wide ? a.permuted(moved_to_end(rows, a.rank())) : a,
                                        {.scales = true});
    const ColumnMatrices<double>& matrices = staged.matrices();
    const std::int64_t m = matrices.rows;
    const std::int64_t n = matrices.columns;
    const bool batched = is_batched(a);
    const std::int64_t left_size = m * (batched ? m : n);
    const Workspace left = doubles(queue, matrices.count * left_size);
    const Workspace values = doubles(queue, s.size);
    const Workspace right = doubles(queue, s.size * n);
    (queue->solver.*(batched ? &Solver::batched_svd : &Solver::svd))(
        matrices, left.data<double>(), values.data<double>(), right.data<double>());
    staged.report(MatrixFault::not_converged);
    // Both with their vectors in columns.
    const FactorSource<double> of_left{left.data<double>(), left_size, 1, m};
    const FactorSource<double> of_right{right.data<double>(), n * n, batched ? 1 : n, batched ? n : 1};
    FactorSource<double> in_rows = wide ? of_left : of_right;
    std::swap(in_rows.down, in_rows.across);
    staged.write(wide ? of_right : of_left, u);
    staged.write({.data = values.data<double>(), .batch_step = n, .down = 0, .across = 1, .has_scale = true},
                 s);
    staged.write(in_rows, vt);
  });
}

}  // namespace tape::detail::cuda
