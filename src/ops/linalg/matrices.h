// What the ops of <tape/linalg.h> share.
#pragma once

#include "ops/matmul.h"
#include "tape/core/linear_algebra.h"
#include "tape/linalg.h"

namespace tape::detail {

// The operand as matrices of float32 or float64, and as square ones.
const Tensor& float_matrices(Operand& a);
const Tensor& square_float_matrices(Operand& a);
// The batch of `a`, and then these extents.
inline TensorSpec with_batch_of(const TensorSpec& a, const Dims& extents) {
  return a.with(joined(dims_of(batch_shape(a)), extents));
}

inline Tensor transposed(const Tensor& a) { return swap_axes(a, -1, -2); }
inline Tensor symmetric_part(const Tensor& a) { return (a + transposed(a)) * 0.5; }
// [..., n] as [..., 1, n] and [..., n, 1], and one number for each matrix as [..., 1, 1].
inline Tensor as_row(const Tensor& v) { return expand_dims(v, -2); }
inline Tensor as_column(const Tensor& v) { return expand_dims(v, -1); }
inline Tensor per_matrix(const Tensor& x) { return as_column(as_column(x)); }
// Booleans [n, n].
Tensor on_diagonal(std::int64_t n, Device device);
// One identity matrix that goes with a.
Tensor identity_like(const Tensor& a);
// The symmetric matrices that have a's lower triangles.
Tensor mirrored_lower(const Tensor& a);
double epsilon_of(DType dtype);

// With a structure, an op that evaluates others is not traced through, so it may choose by their values.
inline Structure reading_on_host() { return {OpKind::opaque}; }
inline Structure checking_if(bool checks) { return {checks ? OpKind::check : OpKind::opaque}; }

inline TensorList apply_to_matrices(OpRef op, std::initializer_list<Tensor> inputs) {
  return apply_several(op, InputList({inputs.begin(), inputs.size()}).inputs());
}
// The batching rule of an op with one output, whose inputs are matrices with batches that broadcast.
Tensor batch_broadcast_matrices(Batch& batch);

// Square matrices and their factors. The factors are constants: rules take derivatives with `matrices`.
struct Factored {
  Tensor matrices, factors, pivots;
};
Factored lu_factored(const Tensor& a, OnFailure on_failure);
// a^-1 b, or a^-T b, for matrices b.
Tensor solve_factored(const Factored& a, const Tensor& b, bool transposes);
// For rules: a diagonal of 0 is not checked for.
Tensor solve_triangle(const Tensor& a, linalg::Triangle triangle, const Tensor& b);

}  // namespace tape::detail
