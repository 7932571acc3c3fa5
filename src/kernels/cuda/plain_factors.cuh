// Unblocked factorisations of one column-major matrix, in cuSOLVER's formats. In a batch of small matrices,
// each thread runs one. Those that return a number give cuSOLVER's `info`.
#pragma once

#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>

namespace tape::detail::cuda {

template <class T>
struct Columns {
  __device__ T& operator()(std::int64_t i, std::int64_t j) const { return data[j * leading + i]; }

  T* data;
  std::int64_t leading;
};

template <class T>
__device__ void exchange_elements(T& a, T& b) {
  const T first = a;
  a = b;
  b = first;
}

template <class T>
__device__ int plain_cholesky(Columns<T> a, int n) {
  for (int j = 0; j < n; ++j) {
    for (int i = j; i < n; ++i) {
      T rest = a(i, j);
      for (int k = 0; k < j; ++k) rest -= a(i, k) * a(j, k);
      if (i == j && !(rest > 0)) return j + 1;
      a(i, j) = i == j ? std::sqrt(rest) : rest / a(j, j);
    }
  }
  return 0;
}

template <class T>
__device__ int plain_lu(Columns<T> a, int n, int* pivots) {
  int first_zero = 0;
  for (int k = 0; k < n; ++k) {
    int best = k;
    for (int i = k + 1; i < n; ++i) best = std::abs(a(i, k)) > std::abs(a(best, k)) ? i : best;
    pivots[k] = best + 1;
    for (int j = 0; j < n; ++j) exchange_elements(a(k, j), a(best, j));
    if (a(k, k) == 0 && first_zero == 0) first_zero = k + 1;
    for (int i = k + 1; i < n && a(k, k) != 0; ++i) {
      const T factor = a(i, k) /= a(k, k);
      for (int j = k + 1; j < n; ++j) a(i, j) -= factor * a(k, j);
    }
  }
  return first_zero;
}

// Applies the reflection that is stored below a(k, k) to the columns after k.
__device__ inline void reflect_later_columns(Columns<double> a, int m, int n, int k, double weight) {
  for (int j = k + 1; j < n; ++j) {
    double part = a(k, j);
    for (int i = k + 1; i < m; ++i) part += a(i, k) * a(i, j);
    a(k, j) -= weight * part;
    for (int i = k + 1; i < m; ++i) a(i, j) -= weight * part * a(i, k);
  }
}

__device__ inline void plain_reflect(Columns<double> a, int m, int n, double* weights) {
  for (int k = 0; k < m && k < n; ++k) {
    double tail = 0;
    for (int i = k + 1; i < m; ++i) tail = std::hypot(tail, a(i, k));
    weights[k] = 0;
    if (tail == 0) continue;
    const double head = a(k, k);
    a(k, k) = -std::copysign(std::hypot(head, tail), head);
    weights[k] = (a(k, k) - head) / a(k, k);
    for (int i = k + 1; i < m; ++i) a(i, k) /= head - a(k, k);
    reflect_later_columns(a, m, n, k, weights[k]);
  }
}

__device__ inline void plain_basis(Columns<double> a, int m, int n, const double* weights) {
  for (int k = n; k-- > 0;) {
    reflect_later_columns(a, m, n, k, weights[k]);
    for (int i = 0; i < m; ++i) a(i, k) = i < k ? 0 : i == k ? 1 - weights[k] : -weights[k] * a(i, k);
  }
}

}  // namespace tape::detail::cuda
