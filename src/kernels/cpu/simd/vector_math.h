// Maths on one SIMD register. Eigen supplies the approximations, and this file mends their edges.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "kernels/common/element_ops.h"
#include "kernels/cpu/simd/loops.h"
#include "kernels/cpu/simd/series_math.h"

namespace tape::detail::cpu::TAPE_SIMD {

template <class T>
struct Register {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias
  typedef T Type __attribute__((vector_size(register_bytes)));
};

// With TAPE_WIDE_REGISTERS, it is only for float64.
template <class T>
struct VectorMath {
  using Element = T;
  using Value = typename Register<T>::Type;
  using V = Value;
  using Bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  using Mask = typename Register<Bits>::Type;
  static constexpr int lanes = register_bytes / sizeof(T);
  static constexpr bool single = sizeof(T) == 4;
  static constexpr T infinity = std::numeric_limits<T>::infinity();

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
    return _mm256_testz_si256(reinterpret_cast<__m256i>(mask), reinterpret_cast<__m256i>(mask)) == 0;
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
    return _mm512_maskz_loadu_pd((1U << count) - 1, from);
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
    for (int i = 0; i < lanes; ++i) {
      if (i < count) to[i] = x[i];
    }
  }
  // Calls body(position, count) for each register's worth of [first, last).
  template <class Body>
  static void for_each(std::int64_t first, std::int64_t last, Body body) {
    for (; first + lanes <= last; first += lanes) body(first, std::int64_t{lanes});
    if (first < last) body(first, last - first);
  }

  template <class Function>
  static V by_eigen(V x, Function function) {
    Eigen::Array<T, lanes, 1> values;
    std::memcpy(values.data(), &x, sizeof x);
    values = function(values);
    std::memcpy(&x, values.data(), sizeof x);
    return x;
  }
  template <class Function, class... Rest>
  static V by_lane(Function function, V x, Rest... rest) {
    for (int i = 0; i < lanes; ++i) x[i] = function(x[i], rest[i]...);
    return x;
  }

  // It is fused only where that is fast, so it is for approximations.
  static V multiply_add(V a, V b, V c) {
#ifdef TAPE_WIDE_REGISTERS
    return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__) && defined(__FMA__)
    if constexpr (single) {
      return _mm256_fmadd_ps(a, b, c);
    } else {
      return _mm256_fmadd_pd(a, b, c);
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
  static V floor(V x) {
    return with_sign_of(by_eigen(x, [](const auto& v) { return v.floor(); }), x);
  }
  static V ceil(V x) {
    return with_sign_of(by_eigen(x, [](const auto& v) { return v.ceil(); }), x);
  }
  static V round(V x) {
    return with_sign_of(by_eigen(x, [](const auto& v) { return v.rint(); }), x);
  }

  // Eigen's own starts from an estimate, and is wrong at infinity and for subnormals.
  static V sqrt(V x) {
#ifdef TAPE_WIDE_REGISTERS
    return _mm512_sqrt_pd(x);
#elif defined(__AVX2__)
    if constexpr (single) {
      return _mm256_sqrt_ps(x);
    } else {
      return _mm256_sqrt_pd(x);
    }
#else
    return by_lane([](T v) { return std::sqrt(v); }, x);
#endif
  }

  // Eigen clamps the argument, so that its exp(-inf) is above 0.
  static V exp(V x) {
    if constexpr (single) {
      const Mask vanishes = x < -T(88.7);
      return vanishes ? V{} : by_eigen(vanishes ? V{} : x, [](const auto& v) { return v.exp(); });
    } else {
      return SeriesMath<VectorMath>::exp(x);
    }
  }
  // Eigen treats subnormals as the smallest normal number, so they are scaled up first.
  static V log(V x) {
    const Mask tiny = x < std::numeric_limits<T>::min();
    const V y = by_eigen(tiny ? x * T(0x1p64) : x, [](const auto& v) { return v.log(); });
    return tiny ? y - 64 * std::numbers::ln2_v<T> : y;
  }
  // In these two, a ratio cancels the rounding error of u (Kahan's method).
  static V log1p(V x) {
    const V u = 1 + x;
    return (u == 1) | (u == infinity) ? x : log(u) * (x / (u - 1));
  }
  static V expm1(V x) {
    if constexpr (single) {
      const V u = exp(x);
      return u == 1 ? x : abs(x) > 1 ? u - 1 : (u - 1) * (x / log(u));
    } else {
      return SeriesMath<VectorMath>::expm1(x);
    }
  }

  // Eigen's rational approximations neither reach 1 nor stay below it.
  static V saturating(V y, V x, T saturated_from) {
    return with_sign_of((abs(x) > saturated_from) | (abs(y) > 1) ? all(1) : x != x ? x : y, x);
  }
  static V tanh(V x) {
    if constexpr (single) {
      return saturating(by_eigen(x, [](const auto& v) { return v.tanh(); }), x, 9);
    } else {
      const V t = expm1(-2 * abs(x));
      return with_sign_of(t / (t + 2), x);
    }
  }
  static V erf(V x) {
    if constexpr (single) {
      const V y = saturating(by_eigen(x, [](const auto& v) { return v.erf(); }), x, T(3.9));
      return abs(x) < T(1e-4) ? x * (2 * std::numbers::inv_sqrtpi_v<T>) : y;
    } else {
      return by_lane([](T v) { return std::erf(v); }, x);
    }
  }
  static V erfc(V x) {
    return single ? 1 - erf(x) : by_lane([](T v) { return std::erfc(v); }, x);
  }

  static V sin(V x) {
    if constexpr (single) {
      return by_eigen(x, [](const auto& v) { return v.sin(); });
    } else {
      return SeriesMath<VectorMath>::sin(x);
    }
  }
  static V cos(V x) {
    if constexpr (single) {
      return by_eigen(x, [](const auto& v) { return v.cos(); });
    } else {
      return SeriesMath<VectorMath>::cos(x);
    }
  }
  static V tan(V x) {
    return by_lane([](T v) { return std::tan(v); }, x);
  }
  static V asin(V x) {
    return by_lane([](T v) { return std::asin(v); }, x);
  }
  static V acos(V x) {
    return by_lane([](T v) { return std::acos(v); }, x);
  }
  static V atan(V x) {
    return by_lane([](T v) { return std::atan(v); }, x);
  }
  static V sinh(V x) {
    return by_lane([](T v) { return std::sinh(v); }, x);
  }
  static V cosh(V x) {
    return by_lane([](T v) { return std::cosh(v); }, x);
  }
  static V atan2(V y, V x) {
    return by_lane([](T a, T b) { return std::atan2(a, b); }, y, x);
  }
  static V pow(V x, V y) {
    return any(y != y[0]) ? power_by_products<VectorMath>(x, y) : power_by_products<VectorMath>(x, T{y[0]});
  }
};

}  // namespace tape::detail::cpu::TAPE_SIMD
