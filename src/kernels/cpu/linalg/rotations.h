// Implicit QR iterations, which take a band to a diagonal and turn the rows of its bases with it. Both say
// whether they have converged.
#pragma once

#include "kernels/cpu/linalg/reflections.h"

namespace tape::detail::cpu {

// Leaves the eigenvalues in ascending order.
bool diagonalize_tridiagonal(Band t, const Submatrix<double>& basis, Workbench bench);
// Leaves the singular values in descending order.
bool diagonalize_bidiagonal(Band b, const Submatrix<double>& left, const Submatrix<double>& right,
                            Workbench bench);

// The doubles that either takes from the bench.
std::int64_t rotation_memory(std::int64_t order);

}  // namespace tape::detail::cpu
