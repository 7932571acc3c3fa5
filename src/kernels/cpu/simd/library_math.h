// The functions that Eigen lacks, on one register: those of glibc's libmvec where the build has it, and else
// the C library's on each lane.
#pragma once

#include <array>
#include <bit>
#include <cmath>

#include "kernels/cpu/simd/registers.h"

#if defined(TAPE_WITH_LIBMVEC) && defined(__AVX2__)
#define TAPE_CALLS_LIBMVEC
#include <immintrin.h>
#endif

namespace tape::detail::cpu::TAPE_SIMD {

template <class Function, class V, class... Rest>
V on_each_lane(Function function, V x, Rest... rest) {
  for (std::size_t i = 0; i < sizeof x / sizeof x[0]; ++i) x[i] = function(x[i], rest[i]...);
  return x;
}

#ifdef TAPE_CALLS_LIBMVEC

// A wide register goes through the AVX2 function in halves, because the AVX-512 one has other bits.
template <class Function, class V, class... Rest>
V on_avx2_registers(Function function, V x, Rest... rest) {
  struct Part {
    typename Register<std::remove_reference_t<decltype(x[0])>, 32>::Type value;
  };
  using Parts = std::array<Part, sizeof(V) / sizeof(Part)>;
  auto parts = std::bit_cast<Parts>(x);
  for (std::size_t i = 0; i < parts.size(); ++i)
    parts[i].value = function(parts[i].value, std::bit_cast<Parts>(rest)[i].value...);
  return std::bit_cast<V>(parts);
}

// The names are those of the x86-64 vector ABI. glibc declares them only under -ffast-math.
#define TAPE_DECLARE_UNARY(name)                                \
  __m256 libmvec_##name(__m256) __asm__("_ZGVdN8v_" #name "f"); \
  __m256d libmvec_##name(__m256d) __asm__("_ZGVdN4v_" #name);
#define TAPE_DECLARE_BINARY(name)                                        \
  __m256 libmvec_##name(__m256, __m256) __asm__("_ZGVdN8vv_" #name "f"); \
  __m256d libmvec_##name(__m256d, __m256d) __asm__("_ZGVdN4vv_" #name);
#define TAPE_CALL(name, ...) on_avx2_registers([](auto... v) { return libmvec_##name(v...); }, __VA_ARGS__)

#else

#define TAPE_DECLARE_UNARY(name)
#define TAPE_DECLARE_BINARY(name)
#define TAPE_CALL(name, ...) on_each_lane([](auto... v) { return std::name(v...); }, __VA_ARGS__)

#endif

// clang-format off
#define TAPE_LIBRARY_FUNCTIONS(UNARY, BINARY) \
  UNARY(log) UNARY(log1p) UNARY(log2) UNARY(log10) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) \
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
#undef TAPE_CALLS_LIBMVEC

}  // namespace tape::detail::cpu::TAPE_SIMD
