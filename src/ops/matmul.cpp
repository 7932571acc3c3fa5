#include "ops/support.h"

namespace tape {
namespace detail {
namespace {

Shape batch_of(const Shape& shape) { return dims_of(shape, 0, std::max(rank_of(shape) - 2, 0)); }

// The shape of a product, in which a vector counts as one row on the left and one column on the right.
Shape product_shape(const TensorSpec& a, const TensorSpec& b) {
  require_same_dtype(a, b);
  require_number(a.dtype);
  if (a.rank() == 0 || b.rank() == 0)
    fail("shapes {} and {} must have an axis each; use multiply for scalars", a.shape, b.shape);
  const std::int64_t inner = b.shape[b.rank() == 1 ? -1 : -2];
  if (a.shape[-1] != inner)
    fail("shapes {} and {} do not chain: {} columns against {} rows", a.shape, b.shape, a.shape[-1], inner);
  for (int axis = -3; -axis <= std::min(a.rank(), b.rank()); --axis) {
    if (a.shape[axis] != b.shape[axis] && a.shape[axis] != 1 && b.shape[axis] != 1) {
      fail("the batches of shapes {} and {} do not broadcast", a.shape, b.shape);
    }
  }
  Dims extents = dims_of(broadcast_shapes(batch_of(a.shape), batch_of(b.shape)));
  if (a.rank() > 1) extents.push_back(a.shape[-2]);
  if (b.rank() > 1) extents.push_back(b.shape[-1]);
  return extents;
}

// Both inputs have at least two axes.
struct MatMul {
  static constexpr const char* name = "matmul";
  static constexpr RuleClass rule_class = RuleClass::bilinear;
  static constexpr Saves saves(InputMask needs) { return saves_other_factor(needs); }

  static TensorSpec infer(Inputs in) { return in[0].with(product_shape(in[0], in[1])); }
  static void compute(Backend& backend, Inputs in, const View& out) { backend.matmul(in[0], in[1], out); }
  static void transpose(Pullback& pull) {
    const Tensor g = pull.take_gradient();
    if (pull.needs(0))
      pull.add(0, sum_to_shape(matmul(g, swap_axes(pull.input(1), -1, -2)), pull.input_spec(0).shape));
    if (pull.needs(1))
      pull.add(1, sum_to_shape(matmul(swap_axes(pull.input(0), -1, -2), g), pull.input_spec(1).shape));
  }
};

}  // namespace
}  // namespace detail

Tensor matmul(Operand a, Operand b) {
  using namespace detail;
  const Call call(MatMul::name, a, b);
  const Tensor& left = tensor_of(a);
  const Tensor& right = tensor_of(b);
  if (left.rank() >= 2 && (right.rank() > 2 || (right.rank() == 2 && left.rank() == 2)))
    return call.result(apply(MatMul{}, left, right));
  // The left side becomes one matrix: a single large product, whose gradient needs no sum over batches.
  const Shape shape = product_shape(spec_of(left), spec_of(right));
  const Tensor rows = reshape(left, {extent_product(left.shape(), 0, left.rank() - 1), left.dim(-1)});
  return call.result(
      reshape(apply(MatMul{}, rows, right.rank() == 1 ? expand_dims(right, 1) : right), shape));
}

Tensor linear(Operand x, Operand weights, Operand bias) {
  using namespace detail;
  const Call call("linear", x, weights, bias);
  const TensorSpec& spec = spec_of(tensor_of(x));
  require_same_dtype(spec, spec_of(tensor_of(weights)));
  require_same_dtype(spec, spec_of(tensor_or(bias, spec.dtype, spec.device)));
  return call.result(narrowed(
      matmul(widened(tensor_of(x)), widened(tensor_of(weights))) + widened(tensor_of(bias)), spec.dtype));
}

}  // namespace tape
