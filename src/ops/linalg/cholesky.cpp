#include "ops/linalg/matrices.h"
#include "tape/core/thresholds.h"

namespace tape {
namespace detail {
namespace {

using linalg::Triangle;

// The gradient of a matrix, from that of its factor. By halves it takes a quarter of the arithmetic, because
// no product meets the factor's zeros.
Tensor through_cholesky(const Tensor& lower, const Tensor& gradient) {
  const std::int64_t n = lower.dim(-1);
  if (n <= 4 * thresholds.plain_triangle) {
    const Tensor upper = transposed(lower);
    const Tensor inner = mirrored_lower(full_matmul(upper, gradient));
    const Tensor twice =
        solve_triangle(upper, Triangle::upper, transposed(solve_triangle(upper, Triangle::upper, inner)));
    return (twice + transposed(twice)) * 0.25;
  }
  const std::array<std::int64_t, 3> edges = {0, n / 2, n};
  const auto block = [&](const Tensor& x, int row, int column) {
    return slice(slice(x, -2, edges[row], edges[row + 1]), -1, edges[column], edges[column + 1]);
  };
  const Tensor first = block(lower, 0, 0);
  const Tensor below = block(lower, 1, 0);
  const Tensor of_last = through_cholesky(block(lower, 1, 1), block(gradient, 1, 1));
  const Tensor of_beside =
      solve_triangle(transposed(first), Triangle::upper,
                     0.5 * transposed(block(gradient, 1, 0)) - full_matmul(transposed(below), of_last));
  const Tensor of_first = through_cholesky(first, block(gradient, 0, 0) - 2 * full_matmul(of_beside, below));
  return concat({concat({of_first, of_beside}, -1), concat({transposed(of_beside), of_last}, -1)}, -2);
}

struct Cholesky {
  static constexpr const char* name = "cholesky";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_output;
  bool checks;

  void attributes(AttributeList& list) const { list("checks", checks); }
  Structure structure() const { return checking_if(checks); }
  static TensorSpec infer(Inputs in) { return in[0]; }
  void compute(Backend& /*backend*/, Inputs in, const View& out) const {
    if (out.size > 0)
      linear_algebra_for(out.device).cholesky(in[0], checks ? OnFailure::raise : OnFailure::give_nan, out);
  }
  static constexpr auto batch = batch_as_leading_axis;
  static void vjp(Pullback& pull) { pull.add(0, through_cholesky(pull.output(), pull.take_gradient())); }
};

}  // namespace
}  // namespace detail

Tensor linalg::cholesky(Operand a, Options options) {
  using namespace detail;
  const Call call(Cholesky::name, a);
  return call.result(apply(Cholesky{options.check}, square_float_matrices(a)));
}

}  // namespace tape
