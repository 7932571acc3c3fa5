// One SIMD register: its loads, its stores and its exact operations.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "kernels/cpu/simd/loops.h"

#if defined(__AVX2__) && defined(__F16C__)
#define TAPE_HAS_F16C
#endif

// GCC's `flatten` inlines calls at every depth, but clang's only at the first. This carries it one further.
#ifdef __clang__
#define TAPE_FLATTEN_FURTHER __attribute__((flatten))
#else
#define TAPE_FLATTEN_FURTHER
#endif

namespace tape::detail::cpu::TAPE_SIMD {

// Calls body(i, j) for each place of a tile. Unrolled at compile time, so that the tile stays in registers at
// any level of optimisation.
template <int rows, int columns, class Body>
TAPE_FLATTEN_FURTHER void for_each_in_tile(Body body) {
  [&]<int... i>(std::integer_sequence<int, i...>) TAPE_FLATTEN_FURTHER {
    (body(i / columns, i % columns), ...);
  }(std::make_integer_sequence<int, rows * columns>());
}

template <class T, int bytes = register_bytes>
struct Register {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias
  typedef T Type __attribute__((vector_size(bytes)));
};

// T is float or double.
template <class T>
struct Registers {
  using Element = T;
  using Value = typename Register<T>::Type;
  using V = Value;
  using Bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  using Mask = typename Register<Bits>::Type;
  static constexpr int lanes = register_bytes / sizeof(T);
  static constexpr bool single = sizeof(T) == 4;
  static constexpr T infinity = std::numeric_limits<T>::infinity();
#if (defined(__AVX2__) && defined(__FMA__)) || defined(__aarch64__)
  static constexpr bool fuses = true;
#else
  static constexpr bool fuses = false;
#endif
#if defined(TAPE_HAS_F16C) || defined(__aarch64__)
  static constexpr bool converts_halves = true;
#else
  static constexpr bool converts_halves = false;  // but lane by lane
#endif

  static V all(T value) { return value - V{}; }
  static Mask first_lanes(std::int64_t count) {
    Mask position{};
    for (int i = 0; i < lanes; ++i) position[i] = i;
    return position < static_cast<Bits>(count);
  }

  static bool any(Mask mask) {
#ifdef TAPE_WIDE_REGISTERS
    return _mm512_test_epi64_mask(reinterpret_cast<__m512i>(mask), reinterpret_cast<__m512i>(mask)) != 0;
#elif defined(__AVX2__)
    return _mm256_movemask_ps(reinterpret_cast<__m256>(mask)) != 0;
#elif defined(__aarch64__)
    return vmaxvq_u32(reinterpret_cast<uint32x4_t>(mask)) != 0;
#else
    Bits set = 0;
    for (int i = 0; i < lanes; ++i) set |= mask[i];
    return set != 0;
#endif
  }

  // A short tail goes through a whole register too, so no result depends on an element's position.
  static V load(const T* from, std::int64_t count) {
    V x{};
    if (count == lanes) {
      std::memcpy(&x, from, sizeof x);
      return x;
    }
#ifdef TAPE_WIDE_REGISTERS
    return reinterpret_cast<V>(_mm512_maskz_loadu_ps((1U << (count * sizeof(T) / 4)) - 1, from));
#elif defined(__AVX2__)
    return reinterpret_cast<V>(_mm256_maskload_ps(reinterpret_cast<const float*>(from),
                                                  reinterpret_cast<__m256i>(first_lanes(count))));
#else
    for (int i = 0; i < lanes; ++i) x[i] = i < count ? from[i] : 0;
    return x;
#endif
  }
  static void store(T* to, V x, std::int64_t count) {
    if (count == lanes) {
      std::memcpy(to, &x, sizeof x);
      return;
    }
#ifdef TAPE_WIDE_REGISTERS
    _mm512_mask_storeu_ps(to, (1U << (count * sizeof(T) / 4)) - 1, reinterpret_cast<__m512>(x));
#else
    for (int i = 0; i < lanes; ++i) {
      if (i < count) to[i] = x[i];
    }
#endif
  }

  // 16-bit floats, to and from a register of float32.
  template <HalfType Half>
  static V load(const Half* from, std::int64_t count) {
    return count == lanes ? widen(from) : widen_tail(from, count);
  }
  template <HalfType Half>
  static void store(Half* to, V x, std::int64_t count) {
    if (count == lanes) return narrow(x, to);
    std::array<Half, lanes> padded;
    narrow(x, padded.data());
    for (int i = 0; i < lanes; ++i) {
      if (i < count) to[i] = padded[i];
    }
  }

  template <class Stored>
  static T load_one(const Stored* from) {
#ifdef TAPE_HAS_F16C
    if constexpr (std::same_as<Stored, Float16>) return _cvtsh_ss(from->bits);
#endif
    return convert<T>(*from);
  }

  struct Doubles {
    typename Register<double>::Type low, high;
  };
  static Doubles to_doubles(V x) {
    static_assert(single);
#ifdef TAPE_WIDE_REGISTERS
    return {_mm512_cvtps_pd(_mm512_castps512_ps256(x)), _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1))};
#elif defined(__AVX2__)
    // A conversion from memory needs no shuffle, and there are few units for those.
    __asm__("" : "+m"(x));
    const auto* values = reinterpret_cast<const float*>(&x);
    return {_mm256_cvtps_pd(_mm_loadu_ps(values)), _mm256_cvtps_pd(_mm_loadu_ps(values + 4))};
#elif defined(__aarch64__)
    return {vcvt_f64_f32(vget_low_f32(x)), vcvt_high_f64_f32(x)};
#else
    const auto both = __builtin_convertvector(x, typename Register<double, 2 * register_bytes>::Type);
    Doubles halves;
    std::memcpy(&halves, &both, sizeof halves);
    return halves;
#endif
  }
  template <class Stored>
  static Doubles load_doubles(const Stored* from, std::int64_t count) {
#ifdef TAPE_HAS_F16C
    if (count == lanes) return {half_of_doubles(from), half_of_doubles(from + lanes / 2)};
#endif
    return to_doubles(load(from, count));
  }

  static V from_doubles(typename Register<double>::Type low, typename Register<double>::Type high) {
    using Half = typename Register<float, register_bytes / 2>::Type;
    return [&]<int... i>(std::integer_sequence<int, i...>) {
      return __builtin_shufflevector(__builtin_convertvector(low, Half), __builtin_convertvector(high, Half),
                                     i...);
    }(std::make_integer_sequence<int, lanes>());
  }

  // Calls body(position, count) for each register's worth of [first, last).
  template <class Body>
  TAPE_FLATTEN_FURTHER static void for_each(std::int64_t first, std::int64_t last, Body body) {
    for (; first + lanes <= last; first += lanes) body(first, std::int64_t{lanes});
    if (first < last) body(first, last - first);
  }

  // Folds the lanes in halves, so that lane i meets lane i + lanes / 2 first.
  template <class Combine>
  static T fold_lanes(V x, Combine combine) {
    [&]<int... i>(std::integer_sequence<int, i...>) {
      if constexpr (lanes >= 16) x = combine(x, __builtin_shufflevector(x, x, (i ^ 8)...));
      if constexpr (lanes >= 8) x = combine(x, __builtin_shufflevector(x, x, (i ^ 4)...));
      if constexpr (lanes >= 4) x = combine(x, __builtin_shufflevector(x, x, (i ^ 2)...));
      x = combine(x, __builtin_shufflevector(x, x, (i ^ 1)...));
    }(std::make_integer_sequence<int, lanes>());
    return x[0];
  }

  // It rounds once only where that is fast, as `fuses` tells.
  static V multiply_add(V a, V b, V c) {
#ifdef TAPE_WIDE_REGISTERS
    if constexpr (single) {
      return _mm512_fmadd_ps(a, b, c);
    } else {
      return _mm512_fmadd_pd(a, b, c);
    }
#elif defined(__AVX2__) && defined(__FMA__)
    if constexpr (single) {
      return _mm256_fmadd_ps(a, b, c);
    } else {
      return _mm256_fmadd_pd(a, b, c);
    }
#elif defined(__aarch64__)
    if constexpr (single) {
      return vfmaq_f32(c, a, b);
    } else {
      return vfmaq_f64(c, a, b);
    }
#else
    return a * b + c;
#endif
  }

  static V abs(V x) {
    return reinterpret_cast<V>(reinterpret_cast<Mask>(x) & std::numeric_limits<Bits>::max());
  }
  static V with_sign_of(V magnitude, V x) {
    return reinterpret_cast<V>(reinterpret_cast<Mask>(abs(magnitude)) |
                               (reinterpret_cast<Mask>(x) & std::numeric_limits<Bits>::min()));
  }

  // Eigen's own starts from an estimate, and is wrong at infinity and for subnormals.
  static V sqrt(V x) {
#ifdef TAPE_WIDE_REGISTERS
    if constexpr (single) {
      return _mm512_sqrt_ps(x);
    } else {
      return _mm512_sqrt_pd(x);
    }
#elif defined(__AVX2__)
    if constexpr (single) {
      return _mm256_sqrt_ps(x);
    } else {
      return _mm256_sqrt_pd(x);
    }
#elif defined(__aarch64__)
    if constexpr (single) {
      return vsqrtq_f32(x);
    } else {
      return vsqrtq_f64(x);
    }
#else
    for (int i = 0; i < lanes; ++i) x[i] = std::sqrt(x[i]);
    return x;
#endif
  }

 private:
#ifdef TAPE_WIDE_REGISTERS
  template <class Stored>
  static __m512d half_of_doubles(const Stored* from) {
    if constexpr (std::same_as<Stored, float>) {
      return _mm512_cvtps_pd(_mm256_loadu_ps(from));
    } else {
      const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
      if constexpr (std::same_as<Stored, Float16>) return _mm512_cvtps_pd(_mm256_cvtph_ps(bits));
      return _mm512_cvtps_pd(_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16)));
    }
  }
#elif defined(TAPE_HAS_F16C)
  template <class Stored>
  static __m256d half_of_doubles(const Stored* from) {
    if constexpr (std::same_as<Stored, float>) {
      return _mm256_cvtps_pd(_mm_loadu_ps(from));
    } else {
      const __m128i bits = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from));
      if constexpr (std::same_as<Stored, Float16>) return _mm256_cvtps_pd(_mm_cvtph_ps(bits));
      return _mm256_cvtps_pd(_mm_castsi128_ps(_mm_unpacklo_epi16(__m128i{}, bits)));
    }
  }
#endif

  template <class Half>
  static V widen(const Half* from) {
    static_assert(single);
#ifdef TAPE_WIDE_REGISTERS
    const __m256i bits = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
    if constexpr (std::same_as<Half, Float16>) return _mm512_cvtph_ps(bits);
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16));
#elif defined(TAPE_HAS_F16C)
    const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    if constexpr (std::same_as<Half, Float16>) return _mm256_cvtph_ps(bits);
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
#elif defined(__aarch64__)
    const uint16x4_t bits = vld1_u16(reinterpret_cast<const std::uint16_t*>(from));
    if constexpr (std::same_as<Half, Float16>) return vcvt_f32_f16(vreinterpret_f16_u16(bits));
    return vreinterpretq_f32_u32(vshll_n_u16(bits, 16));
#else
    std::array<float, lanes> values;
    for (int i = 0; i < lanes; ++i) values[i] = from[i].widened();
    return load(values.data(), lanes);
#endif
  }
  // Inlined into every unrolled loop, it would take a good part of the library's size.
  template <class Half>
  [[gnu::noinline]] static V widen_tail(const Half* from, std::int64_t count) {
    std::array<Half, lanes> padded{};
    for (int i = 0; i < lanes; ++i) padded[i] = i < count ? from[i] : Half{};
    return widen(padded.data());
  }
  // In the low half of each lane.
  static Mask nearest_bfloat16(V x) {
    const auto bits = reinterpret_cast<typename Register<std::make_unsigned_t<Bits>>::Type>(x);
    return reinterpret_cast<Mask>((x != x ? bits | 0x400000 : bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
  }
  template <class Half>
  static void narrow(V x, Half* to) {
    static_assert(single);
#ifdef TAPE_WIDE_REGISTERS
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        std::same_as<Half, Float16>
                            ? _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)
                            : _mm512_cvtepi32_epi16(reinterpret_cast<__m512i>(nearest_bfloat16(x))));
#elif defined(TAPE_HAS_F16C)
    auto* target = reinterpret_cast<__m128i*>(to);
    if constexpr (std::same_as<Half, Float16>)
      return _mm_storeu_si128(target, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
    const auto rounded = reinterpret_cast<__m256i>(nearest_bfloat16(x));
    _mm_storeu_si128(target,
                     _mm_packus_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1)));
#elif defined(__aarch64__)
    const uint16x4_t bits = std::same_as<Half, Float16>
                                ? vreinterpret_u16_f16(vcvt_f16_f32(x))
                                : vmovn_u32(reinterpret_cast<uint32x4_t>(nearest_bfloat16(x)));
    vst1_u16(reinterpret_cast<std::uint16_t*>(to), bits);
#else
    std::array<float, lanes> values;
    store(values.data(), x, lanes);
    for (int i = 0; i < lanes; ++i) to[i] = Half::nearest(values[i]);
#endif
  }
};

#undef TAPE_HAS_F16C

}  // namespace tape::detail::cpu::TAPE_SIMD
