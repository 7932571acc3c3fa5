// Maths on one SIMD register. Libraries supply the approximations, and this file mends their edges.
#pragma once

#include <Eigen/Core>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

#include "kernels/common/element_ops.h"
#include "kernels/cpu/simd/library_math.h"
#include "kernels/cpu/simd/registers.h"
#include "kernels/cpu/simd/series_math.h"

namespace tape::detail::cpu::TAPE_SIMD {

template <class T>
struct VectorMath : Registers<T>, LibraryMath {
  using Base = Registers<T>;
  using Base::abs, Base::all, Base::any, Base::infinity, Base::lanes, Base::single, Base::with_sign_of;
  using typename Base::Mask, typename Base::V;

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
    return on_each_lane(function, x, rest...);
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

  // With a whole quotient that fits, a fused product leaves the remainder exact.
  static V fmod(V a, V b) {
    const auto by_library = [&] { return by_lane([](T x, T y) { return std::fmod(x, y); }, a, b); };
    if constexpr (!Base::fuses) return by_library();
    const V quotient = floor(abs(a / b));
    const V rest = Base::multiply_add(-quotient, abs(b), abs(a));
    const Mask fits = (quotient < 1 / std::numeric_limits<T>::epsilon()) & (abs(b) < infinity);
    return any(~fits) ? by_library() : with_sign_of(rest < 0 ? rest + abs(b) : rest, a);
  }

  static V exp(V x) { return SeriesMath<VectorMath>::exp(x); }
  static V expm1(V x) { return SeriesMath<VectorMath>::expm1(x); }
  static V log(V x) { return SeriesMath<VectorMath>::log(x); }
  // libmvec can miss the whole logarithm of a power of ten by an ulp, which would upset a count of digits.
  static V log10(V x) {
    const V y = LibraryMath::log10(x);
    constexpr T rounder = T(1.5) / std::numeric_limits<T>::epsilon();
    const V miss = abs(y - (y + rounder - rounder));
    const Mask doubtful = (miss > 0) & (miss <= 4 * std::numeric_limits<T>::epsilon() * abs(y));
    return any(doubtful) ? (doubtful ? by_lane([](T v) { return std::log10(v); }, x) : y) : y;
  }
  static V log1p(V x) {
    if constexpr (is_vectorised) return LibraryMath::log1p(x);
    // The ratio cancels the rounding error of u (Kahan's method).
    const V u = 1 + x;
    return (u == 1) | (u == infinity) ? x : log(u) * (x / (u - 1));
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
      return LibraryMath::erf(x);
    }
  }
  static V erfc(V x) {
    if constexpr (single) return 1 - erf(x);
    return LibraryMath::erfc(x);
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
  // For any exponent. float64 has the bits that exp(y log x) loses, and that is quicker than a library's pow.
  static V general_power(V x, V y) {
    if constexpr (single && Base::fuses) {
      using Wide = VectorMath<double>;
      const auto power = [](Wide::V base, Wide::V exponent) { return Wide::exp(exponent * Wide::log(base)); };
      const auto bases = Base::to_doubles(x);
      const auto exponents = Base::to_doubles(y);
      const V result = Base::from_doubles(power(bases.low, exponents.low), power(bases.high, exponents.high));
      const Mask is_rare = (reinterpret_cast<Mask>(x) < 0) | (result != result);
      return any(is_rare) ? (is_rare ? LibraryMath::pow(x, y) : result) : result;
    } else {
      return LibraryMath::pow(x, y);
    }
  }
  static V pow(V x, V y) { return any(y != y[0]) ? power_by_products<VectorMath>(x, y) : pow(x, T{y[0]}); }
  static V pow(V x, T y) {
    // These are what power_by_products() gives, without its search.
    if (y == 2) return x * x;
    if (y == 3) return x * x * x;
    if (y == 1) return x;
    if (y == -1) return 1 / x;
    return power_by_products<VectorMath>(x, y);
  }
};

}  // namespace tape::detail::cpu::TAPE_SIMD
