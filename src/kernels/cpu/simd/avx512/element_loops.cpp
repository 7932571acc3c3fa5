// The float64 functions that scientific code spends its time in. Their steps wait for each other, so twice
// the width is nearly twice the speed. They give the bits of the AVX2 ones.
#include "kernels/cpu/simd/float_loop.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <ElementOp... ops>
ElementLoop loop_among(ElementOp op) {
  ElementLoop found = nullptr;
  ((found = op == ops ? float_loop<ops, double> : found), ...);
  return found;
}

}  // namespace

ElementLoop find_wide_element_loop(ElementOp op, DType dtype) {
  using enum ElementOp;
  if (dtype != DType::float64) return nullptr;
  return loop_among<exp, expm1, log, log1p, sin, cos, tanh, sigmoid, softplus, pow, pow_grad, chain_ratio>(
      op);
}

}  // namespace tape::detail::cpu::TAPE_SIMD
