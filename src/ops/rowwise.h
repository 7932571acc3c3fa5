#pragma once

#include "ops/support.h"

namespace tape::detail {

// An op that is one fused kernel over the last axis, in float32 or float64.
template <RowOp kernel>
struct Rowwise {
  static constexpr RuleClass rule_class = RuleClass::general;

  static Structure structure() { return {.row_op = kernel}; }
  static TensorSpec infer(Inputs in) {
    require_float(in[0].dtype);
    resolve_axis(-1, in[0].shape);
    const bool one_a_row = kernel == RowOp::logsumexp || kernel == RowOp::cross_entropy;
    return in[0].with(dims_of(in[0].shape, 0, in[0].rank() - (one_a_row ? 1 : 0)));
  }
  static void compute(Backend& backend, Inputs in, const View& out) {
    backend.rowwise(kernel, in.views(), 0, out);
  }
  static constexpr auto batch = batch_as_leading_axis;
};

inline Tensor row_sum(Operand x) { return sum(std::move(x), -1, true); }

// A softmax ignores a shift of its row. This one leaves 0 at the class that leads, where 1 - p would cancel.
inline Tensor relative_to_leader(const Tensor& vector, const Tensor& leads) {
  return vector - row_sum(where(leads, vector, 0));
}

// `vector` times the Jacobian of the softmax whose result is `probabilities`. That Jacobian is symmetric.
Tensor times_softmax_jacobian(const Tensor& vector, const Tensor& probabilities);

}  // namespace tape::detail
