#pragma once

#include <cmath>

#include "kernels/common/element_ops.h"
#include "kernels/common/special_functions.h"
#include "kernels/cuda/device_code.cuh"

namespace tape::detail::cuda {

// CUDA's own functions, for FloatFunctions.
template <class T>
struct DeviceMath {
  using Value = T;
  using Element = T;

#define TAPE_UNARY(name) \
  TAPE_ANY_DEVICE static T name(T x) { return std::name(x); }
  // clang-format off
  TAPE_UNARY(abs) TAPE_UNARY(sqrt) TAPE_UNARY(exp) TAPE_UNARY(expm1) TAPE_UNARY(log) TAPE_UNARY(log1p)
  TAPE_UNARY(sin) TAPE_UNARY(cos) TAPE_UNARY(tan) TAPE_UNARY(asin) TAPE_UNARY(acos) TAPE_UNARY(atan)
  TAPE_UNARY(sinh) TAPE_UNARY(cosh) TAPE_UNARY(tanh) TAPE_UNARY(erf) TAPE_UNARY(erfc)
  TAPE_UNARY(asinh) TAPE_UNARY(acosh) TAPE_UNARY(atanh) TAPE_UNARY(log2) TAPE_UNARY(log10)
  TAPE_UNARY(floor) TAPE_UNARY(ceil)
#undef TAPE_UNARY
  TAPE_ANY_DEVICE static T round(T x) { return std::rint(x); }
  // clang-format on
  template <class Function, class... Values>
  TAPE_ANY_DEVICE static T by_lane(Function function, Values... values) {
    return function(values...);
  }
  TAPE_ANY_DEVICE static bool any(int mask) { return mask != 0; }
  TAPE_ANY_DEVICE static T multiply_add(T a, T b, T c) { return std::fma(a, b, c); }
  // CUDA's pow(3.0, 1.0) is just under 3, which a cast would make 2.
  TAPE_ANY_DEVICE static T pow(T x, T y) {
    const T power = y == 1 ? x : std::pow(x, y);
    return y > 0 && round(y) == y && round(x) == x ? round(power) : power;
  }
  TAPE_ANY_DEVICE static T atan2(T y, T x) { return std::atan2(y, x); }
  TAPE_ANY_DEVICE static T hypot(T x, T y) { return std::hypot(x, y); }
  TAPE_ANY_DEVICE static T fmod(T x, T y) { return std::fmod(x, y); }
  TAPE_ANY_DEVICE static T with_sign_of(T magnitude, T x) { return std::copysign(magnitude, x); }
};

template <class T>
using DeviceFunctions = FloatFunctions<DeviceMath<T>>;

}  // namespace tape::detail::cuda
