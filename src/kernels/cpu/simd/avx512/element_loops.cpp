// The functions that networks and scientific code spend their time in. They are bound by arithmetic and not
// by memory, so they gain from the width. They give the bits of the AVX2 ones.
#include "kernels/cpu/simd/float_loop.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class T, ElementOp... ops>
ElementLoop loop_among(ElementOp op) {
  ElementLoop found = nullptr;
  ((found = op == ops ? float_loop<ops, T> : found), ...);
  return found;
}

}  // namespace

ElementLoop find_wide_element_loop(ElementOp op, DType dtype) {
  using enum ElementOp;
  if (dtype == DType::float32) {
    return loop_among<float, exp, expm1, tanh, erf, sigmoid, elu, elu_grad, silu, silu_grad, gelu, gelu_grad,
                      gelu_tanh, gelu_tanh_grad>(op);
  }
  if (dtype != DType::float64) return nullptr;
  return loop_among<double, exp, expm1, log, log1p, sin, cos, tanh, sigmoid, softplus, pow, pow_grad,
                    chain_ratio>(op);
}

}  // namespace tape::detail::cpu::TAPE_SIMD
