// The functions that Eigen lacks, on one register: those of glibc's libmvec where the build has it, and else
// the C library's on each lane.
#pragma once

#include <cmath>

#include "kernels/cpu/simd/registers.h"

#if defined(TAPE_WITH_LIBMVEC) && defined(__AVX2__)
#define TAPE_CALLS_LIBMVEC
#endif

namespace tape::detail::cpu::TAPE_SIMD {

template <class Function, class V, class... Rest>
V on_each_lane(Function function, V x, Rest... rest) {
  for (std::size_t i = 0; i < sizeof x / sizeof x[0]; ++i) x[i] = function(x[i], rest[i]...);
  return x;
}

#ifdef TAPE_CALLS_LIBMVEC

// The names are those of the x86-64 vector ABI. glibc declares them only under -ffast-math.
#ifdef TAPE_WIDE_REGISTERS
#define TAPE_FLOATS_PREFIX "_ZGVeN16"
#define TAPE_DOUBLES_PREFIX "_ZGVeN8"
#else
#define TAPE_FLOATS_PREFIX "_ZGVdN8"
#define TAPE_DOUBLES_PREFIX "_ZGVdN4"
#endif
using FloatLanes = Register<float>::Type;
using DoubleLanes = Register<double>::Type;
#define TAPE_DECLARE_UNARY(name)                                                    \
  FloatLanes libmvec_##name(FloatLanes) __asm__(TAPE_FLOATS_PREFIX "v_" #name "f"); \
  DoubleLanes libmvec_##name(DoubleLanes) __asm__(TAPE_DOUBLES_PREFIX "v_" #name);
#define TAPE_DECLARE_BINARY(name)                                                                \
  FloatLanes libmvec_##name(FloatLanes, FloatLanes) __asm__(TAPE_FLOATS_PREFIX "vv_" #name "f"); \
  DoubleLanes libmvec_##name(DoubleLanes, DoubleLanes) __asm__(TAPE_DOUBLES_PREFIX "vv_" #name);
#define TAPE_CALL(name, ...) libmvec_##name(__VA_ARGS__)

#else

#define TAPE_DECLARE_UNARY(name)
#define TAPE_DECLARE_BINARY(name)
#define TAPE_CALL(name, ...) on_each_lane([](auto... v) { return std::name(v...); }, __VA_ARGS__)

#endif

// clang-format off
#define TAPE_LIBRARY_FUNCTIONS(UNARY, BINARY) \
  UNARY(log1p) UNARY(log2) UNARY(log10) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) \
  UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) BINARY(pow) BINARY(atan2) \
  BINARY(hypot)
#define TAPE_UNARY(name) template <class V> static V name(V x) { return TAPE_CALL(name, x); }
#define TAPE_BINARY(name) template <class V> static V name(V x, V y) { return TAPE_CALL(name, x, y); }
// clang-format on

TAPE_LIBRARY_FUNCTIONS(TAPE_DECLARE_UNARY, TAPE_DECLARE_BINARY)

struct LibraryMath {
#ifdef TAPE_CALLS_LIBMVEC
  static constexpr bool is_vectorised = true;
#else
  static constexpr bool is_vectorised = false;
#endif
  TAPE_LIBRARY_FUNCTIONS(TAPE_UNARY, TAPE_BINARY)
};

#undef TAPE_BINARY
#undef TAPE_UNARY
#undef TAPE_LIBRARY_FUNCTIONS
#undef TAPE_CALL
#undef TAPE_DECLARE_BINARY
#undef TAPE_DECLARE_UNARY
#undef TAPE_DOUBLES_PREFIX
#undef TAPE_FLOATS_PREFIX
#undef TAPE_CALLS_LIBMVEC

}  // namespace tape::detail::cpu::TAPE_SIMD
