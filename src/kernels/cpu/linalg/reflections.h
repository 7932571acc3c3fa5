// Householder's reductions. A factor's vectors are always rows here, so that every loop runs along memory.
// Elements must be below 2^450, so that their squares can be summed.
#pragma once

#include "kernels/cpu/linalg/submatrix.h"

namespace tape::detail::cpu {

// Replaces x with the lower trapezoid l of x = l basis. `basis` has min(rows, columns) orthonormal rows.
void reduce_to_triangle(const Submatrix<double>& x, const Submatrix<double>& basis, Workbench bench);

struct Band {
  double* diagonal;
  double* beside;  // one shorter
};
// a = basis^T t basis, for a symmetric a, which is spoiled.
void reduce_to_tridiagonal(const Submatrix<double>& a, Band t, const Submatrix<double>& basis,
                           Workbench bench);
// a = left^T b right, for a square a, which is spoiled. b is upper bidiagonal.
void reduce_to_bidiagonal(const Submatrix<double>& a, Band b, const Submatrix<double>& left,
                          const Submatrix<double>& right, Workbench bench);

// The doubles that any of them takes from the bench, for a matrix of these extents.
std::int64_t reflection_memory(std::int64_t shorter, std::int64_t longer);

}  // namespace tape::detail::cpu
