#pragma once

#include "ops/support.h"

namespace tape::detail {

// An op that is one fused kernel over the last axis, in float32 or float64.
template <RowOp kernel>
struct Rowwise {
  static constexpr RuleClass rule_class = RuleClass::general;

  static TensorSpec infer(Inputs in) {
    require_float(in[0].dtype);
    resolve_axis(-1, in[0].shape);
    const bool one_a_row = kernel == RowOp::logsumexp || kernel == RowOp::cross_entropy;
    return in[0].with(dims_of(in[0].shape, 0, in[0].rank() - (one_a_row ? 1 : 0)));
  }
  static void compute(Backend& backend, Inputs in, const View& out) {
    backend.rowwise(kernel, in.views(), 0, out);
  }
};

inline Tensor row_sum(Operand x) { return sum(std::move(x), -1, true); }

// `vector` times the Jacobian of the softmax whose result is `probabilities`. That Jacobian is symmetric.
Tensor times_softmax_jacobian(const Tensor& vector, const Tensor& probabilities);

}  // namespace tape::detail
