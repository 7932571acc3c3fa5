// The helpers of matrices.h, and the public calls that factor nothing.
#include "ops/linalg/matrices.h"

#include "ops/slice.h"

namespace tape {
namespace detail {
namespace {

void require_vectors(const TensorSpec& v) {
  if (v.rank() == 0) fail("needs vectors, but got shape {}", v.shape);
}

void require_matrices(const TensorSpec& a) {
  if (a.rank() < 2) fail("needs matrices, but got shape {}", a.shape);
}

void require_square(const TensorSpec& a) {
  require_matrices(a);
  if (a.shape[-1] != a.shape[-2]) fail("needs square matrices, but got shape {}", a.shape);
}

Tensor diagonal_of(const Tensor& a) {
  require_square(spec_of(a));
  const std::int64_t n = a.dim(-1);
  return slice(reshape(a, with_batch_of(spec_of(a), {n * n}).shape), -1, 0, n * n, n + 1);
}

}  // namespace

const Tensor& float_matrices(Operand& a) {
  const Tensor& matrices = tensor_of(a);
  if (matrices.dtype() != DType::float32 && matrices.dtype() != DType::float64)
    fail("needs float32 or float64, but got {}; convert with cast", matrices.dtype());
  require_matrices(spec_of(matrices));
  return matrices;
}

const Tensor& square_float_matrices(Operand& a) {
  require_square(spec_of(float_matrices(a)));
  return tensor_of(a);
}

Tensor on_diagonal(std::int64_t n, Device device) {
  const Tensor positions = counting(n, device);
  return as_column(positions) == positions;
}

Tensor identity_like(const Tensor& a) { return cast(on_diagonal(a.dim(-1), a.device()), a.dtype()); }

Tensor mirrored_lower(const Tensor& a) {
  const Tensor positions = counting(a.dim(-1), a.device());
  return where(positions <= as_column(positions), a, transposed(a));
}

double epsilon_of(DType dtype) {
  return dtype == DType::float32 ? std::numeric_limits<float>::epsilon()
                                 : std::numeric_limits<double>::epsilon();
}

Tensor batch_broadcast_matrices(Batch& batch) {
  for (std::size_t i = 0; i < batch.input_count(); ++i) batch.raise_rank(i, batch.output_spec().rank());
  return std::move(batch.run_same_op()[0]);
}

}  // namespace detail

Tensor linalg::diagonal(Operand a) {
  const detail::Call call("diagonal", a);
  return detail::diagonal_of(detail::tensor_of(a));
}

Tensor linalg::diag(Operand v) {
  using namespace detail;
  const Call call("diag", v);
  const Tensor& vectors = tensor_of(v);
  require_vectors(spec_of(vectors));
  const std::int64_t n = vectors.dim(-1);
  const Shape shape = joined(dims_of(vectors.shape()), {n});
  const int axis = vectors.rank() - 1;
  element_count(shape);
  Tensor flat = filled(spec_of(vectors).with(with_extent(vectors.shape(), axis, checked_multiply(n, n))), 0);
  return reshape(set_region(std::move(flat), {{Slice{axis, 0, n, n + 1}}}, vectors), shape);
}

Tensor linalg::trace(Operand a) {
  using namespace detail;
  const Call call("trace", a);
  require_number(tensor_of(a).dtype());
  return call.result(sum(diagonal_of(tensor_of(a)), -1));
}

Tensor linalg::outer(Operand a, Operand b) {
  using namespace detail;
  const Call call("outer", a, b);
  for (Operand* vectors : {&a, &b}) require_vectors(spec_of(tensor_of(*vectors)));
  return call.result(as_column(tensor_of(a)) * as_row(tensor_of(b)));
}

Tensor linalg::cross(Operand a, Operand b) {
  using namespace detail;
  const Call call("cross", a, b);
  const Tensor& left = tensor_of(a);
  const Tensor& right = tensor_of(b);
  require_same_dtype(spec_of(left), spec_of(right));
  if (left.rank() == 0 || right.rank() == 0 || left.dim(-1) != 3 || right.dim(-1) != 3)
    fail("shapes {} and {} must both end in an axis of 3", left.shape(), right.shape());
  broadcast_shapes(left.shape(), right.shape());
  const Tensors u = unstack(widened(left), -1);
  const Tensors v = unstack(widened(right), -1);
  const auto minor = [&](int i, int j) { return u[i] * v[j] - u[j] * v[i]; };
  return call.result(narrowed(stack({minor(1, 2), minor(2, 0), minor(0, 1)}, -1), left.dtype()));
}

}  // namespace tape
