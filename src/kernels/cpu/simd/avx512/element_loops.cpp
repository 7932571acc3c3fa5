// The functions that are bound by arithmetic and not by memory, and so gain from the width. The others are
// left to AVX2, as are those whose wide form in libmvec is the slower one.
#include "kernels/cpu/simd/float_loop.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class T, ElementOp... ops>
ElementLoop loop_among(ElementOp op) {
  ElementLoop found = nullptr;
  ((found = op == ops ? float_loop<ops, T> : found), ...);
  return found;
}

template <class T>
ElementLoop wide_loop(ElementOp op) {
  using enum ElementOp;
  if constexpr (std::same_as<T, float>) {
    if (const ElementLoop loop = loop_among<T, erf, gelu, gelu_grad>(op)) return loop;
  }
  return loop_among<T, exp, expm1, log, log1p, log2, log10, sin, cos, asin, acos, atan, tanh, asinh, acosh,
                    atanh, sigmoid, log_sigmoid, softplus, elu, elu_grad, silu, silu_grad, gelu_tanh,
                    gelu_tanh_grad, logaddexp, sigmoid_cross_entropy, erfc, erfinv, pow, pow_grad,
                    chain_ratio>(op);
}

}  // namespace

ElementLoop find_element_loop(ElementOp op, DType dtype) {
  const ElementLoop wide = dtype == DType::float32   ? wide_loop<float>(op)
                           : dtype == DType::float64 ? wide_loop<double>(op)
                                                     : nullptr;
  return wide != nullptr ? wide : tape_simd_avx2()->element_loop(op, dtype);
}

// A power has the same bits whether its exponent is a number or a tensor.
NumberLoop find_number_loop(ElementOp op, DType dtype, int input) {
  return op == ElementOp::pow ? find_power_loop(dtype, input)
                              : tape_simd_avx2()->number_loop(op, dtype, input);
}

}  // namespace tape::detail::cpu::TAPE_SIMD
