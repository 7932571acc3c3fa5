// The activations that the recurrent ops have too.
#pragma once

#include "tape/onnx/import/op.h"

namespace tape::detail::importer {

// x above 0, and else alpha (exp(x / width) - 1).
inline Tensor exponential_unit(const Tensor& x, double alpha, double width = 1) {
  return where(x > 0, x, alpha * expm1(x / width));
}
inline Tensor hard_sigmoid(Tensor x, double alpha, double beta) {
  return clip(std::move(x) * alpha + beta, 0, 1);
}
inline Tensor softsign(Operand x) { return x / (abs(x) + 1); }

}  // namespace tape::detail::importer
