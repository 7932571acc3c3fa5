// The functions that are too busy for a call to a library, on one register. `Math` is a VectorMath.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>

#include "kernels/cpu/simd/registers.h"

namespace tape::detail::cpu::TAPE_SIMD {

// An exact reduction of the argument, and then a Taylor series. The sine and cosine are for float64.
template <class Math>
class SeriesMath {
  using T = typename Math::Element;
  using V = typename Math::Value;
  using Mask = typename Math::Mask;

 public:
  // Results below a quarter of the least normal number are 0, because subnormals are slow.
  static V exp(V x) {
    if (!Math::any(Math::abs(x) > largest_exponent - 2)) {
      const auto [excess, exponent] = split_exponential(x);
      return (1 + excess) * power_of_two(exponent);
    }
    const Mask vanishes = x < -largest_exponent;
    const auto [excess, exponent] = split_exponential(vanishes ? V{} : capped(x));
    // In two factors, which are normal numbers even where the result is not.
    const Mask spare = x < 0 ? Mask{} - 8 : Mask{} + 8;
    return vanishes ? V{} : (1 + excess) * power_of_two(exponent - spare) * power_of_two(spare);
  }
  static V expm1(V x) {
    const auto [excess, exponent] = split_exponential(x < -50 ? Math::all(-50) : capped(x));
    const V half_power = power_of_two(exponent - 1);
    return Math::abs(x) < T(0x1p-60) ? x : 2 * Math::multiply_add(half_power, excess, half_power - T(0.5));
  }

  static V log(V x) {
    if (!Math::any(~((x >= Limits::min()) & (x <= Limits::max())))) return log_of_normal(x, V{});
    const Mask tiny = x < Limits::min();
    const V y = log_of_normal(tiny ? x * T(0x1p64) : x, tiny ? Math::all(-64) : V{});
    const V of_others = x == 0 ? Math::all(-Math::infinity) : x < 0 ? Math::all(Limits::quiet_NaN()) : x;
    return (x > 0) & (x < Math::infinity) ? y : of_others;
  }

  static V sin(V x) {
    const V y = x == 0 ? x : sine_after(x, 0);
    return Math::any(is_far(x)) ? (is_far(x) ? Math::by_lane([](double v) { return std::sin(v); }, x) : y)
                                : y;
  }
  static V cos(V x) {
    const V y = sine_after(x, 1);
    return Math::any(is_far(x)) ? (is_far(x) ? Math::by_lane([](double v) { return std::cos(v); }, x) : y)
                                : y;
  }

 private:
  using Limits = std::numeric_limits<T>;
  using Word = std::make_unsigned_t<typename Math::Bits>;
  using Unsigned = typename Register<Word>::Type;
  // ln 2, in a part whose multiples are exact and the remainder.
  static constexpr T ln2_high = Math::single ? T(0x1.62e4p-1) : T(0x1.62e42fefa4p-1);
  static constexpr T ln2_low = Math::single ? T(0x1.7f7d1cf79abcap-20) : T(-0x1.8432a1b0e2634p-43);
  static constexpr T largest_exponent = Math::single ? T(88.7) : T(709.7);
  // Adding it rounds to a whole number, and leaves that in the low bits.
  static constexpr T rounder = T(1.5) / Limits::epsilon();

  static V capped(V x) { return x > largest_exponent + T(0.3) ? Math::all(largest_exponent + T(0.3)) : x; }
  static Mask whole_number_in(V rounded) { return reinterpret_cast<Mask>(rounded) & 0xffff; }
  static V power_of_two(Mask exponent) {
    return reinterpret_cast<V>(reinterpret_cast<Unsigned>(exponent + (Limits::max_exponent - 1))
                               << (Limits::digits - 1));
  }

  // The sum of sign^i x^i / (first + step i)! for i below `terms`.
  template <int first, int step, int sign, int terms>
  static V series(V x) {
    static constexpr auto coefficients = [] {
      std::array<T, terms> list{};
      double factorial = 1;
      for (int n = 1, i = 0; i < terms; factorial *= ++n) {
        if (n != first + step * i) continue;
        list[i] = static_cast<T>((i % 2 == 0 ? 1 : sign) / factorial);
        ++i;
      }
      return list;
    }();
    return polynomial(coefficients, x);
  }
  // Its halves do not wait for each other.
  template <std::size_t size>
  static V polynomial(const std::array<T, size>& coefficients, V x) {
    constexpr int terms = size;
    static_assert(terms % 2 == 0);
    const V square = x * x;
    V even = Math::all(coefficients[terms - 2]);
    V odd = Math::all(coefficients[terms - 1]);
#pragma GCC unroll 8
    for (int i = terms - 4; i >= 0; i -= 2) {
      even = Math::multiply_add(even, square, Math::all(coefficients[i]));
      odd = Math::multiply_add(odd, square, Math::all(coefficients[i + 1]));
    }
    return Math::multiply_add(odd, x, even);
  }

  // exp(x) is (1 + excess) 2^exponent, whose exponent is kept modulo 2^16.
  struct Exponential {
    V excess;
    Mask exponent;
  };
  static Exponential split_exponential(V x) {
    const V rounded = Math::multiply_add(x, Math::all(std::numbers::log2e_v<T>), Math::all(rounder));
    const V nearly = Math::multiply_add(rounded - rounder, Math::all(-ln2_high), x);
    const V rest = Math::multiply_add(rounded - rounder, Math::all(-ln2_low), nearly);
    const V higher_terms = series<2, 1, 1, Math::single ? 6 : 12>(rest);
    return {Math::multiply_add(rest * rest, higher_terms, rest), whole_number_in(rounded)};
  }

  // log(x 2^shift). With x = 2^exponent (1 + excess), the second factor's logarithm is 2 atanh(ratio).
  static V log_of_normal(V x, V shift) {
    constexpr int fraction_bits = Limits::digits - 1;
    constexpr auto one = std::bit_cast<Word>(T{1});
    constexpr T whole_unit = 1 / Limits::epsilon();
    const auto bits = reinterpret_cast<Unsigned>(x);
    const Unsigned biased =
        (bits + (one - std::bit_cast<Word>(std::numbers::sqrt2_v<T> / 2))) >> fraction_bits;
    const V exponent = reinterpret_cast<V>(biased | std::bit_cast<Word>(whole_unit)) -
                       (whole_unit + (Limits::max_exponent - 1) - shift);
    const V excess = reinterpret_cast<V>(bits + one - (biased << fraction_bits)) - 1;
    const V ratio = excess / (excess + 2);
    static constexpr auto coefficients = [] {
      std::array<T, Math::single ? 4 : 10> list{};
      for (std::size_t i = 0; i < list.size(); ++i) list[i] = 2 / static_cast<T>(2 * i + 3);
      return list;
    }();
    // 2 ratio is excess (1 - ratio), so only a small correction carries the error of the division.
    const V square = ratio * ratio;
    const V correction = Math::multiply_add(square, polynomial(coefficients, square), -excess);
    const V small_terms = Math::multiply_add(ratio, correction, exponent * ln2_low);
    return Math::multiply_add(exponent, Math::all(ln2_high), excess + small_terms);
  }

  static Mask is_far(V x) { return Math::abs(x) > 0x1p20; }
  // sin(x + quarters pi / 2), unless x is far.
  static V sine_after(V x, std::int64_t quarters) {
    const V rounded = Math::multiply_add(x, Math::all(2 * std::numbers::inv_pi), Math::all(rounder));
    V rest = x;
    // pi / 2, in three parts of 33 bits and the remainder.
    for (const double part : {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104})
      rest = Math::multiply_add(rounded - rounder, Math::all(-part), rest);
    const V square = rest * rest;
    const V sine = Math::multiply_add(-rest * square, series<3, 2, -1, 8>(square), rest);
    const V cosine = Math::multiply_add(-square, series<2, 2, -1, 8>(square), Math::all(1));
    const Mask quadrant = whole_number_in(rounded) + quarters;
    const V size = (quadrant & 1) == 0 ? sine : cosine;
    return (quadrant & 2) == 0 ? size : -size;
  }
};

// x^y. Small whole and half exponents, which most formulas have, take a few products and a root. The
// exponent is a register, or one number for all its lanes.
template <class Math, class Exponent>
typename Math::Value power_by_products(typename Math::Value x, Exponent y) {
  using T = typename Math::Element;
  using V = typename Math::Value;
  const auto any = [](auto holds) {
    if constexpr (std::same_as<Exponent, T>) {
      return holds;
    } else {
      return Math::any(holds);
    }
  };
  // Each product rounds. Powers from the eighth on stay within 8 ulp only if the square's error is taken
  // back.
  constexpr T too_large = sizeof(T) == 8 && Math::fuses ? 16 : 8;
  constexpr T rounder = T(0.75) / std::numeric_limits<T>::epsilon();  // to a multiple of a half
  Exponent rest = y < 0 ? -y : y;
  if (!any((rest < too_large) & (rest + rounder - rounder == rest))) return Math::general_power(x, y - V{});

  V result = Math::all(1);
  const auto take = [&](T bit, V power) {
    const auto has = rest >= bit;
    result = has ? result * power : result;
    rest = has ? rest - bit : rest;
  };
  const V square = x * x;
  V fourth = square * square;
  if (too_large > 8 && any(rest >= 8)) {
    const V lost = 2 * square * Math::multiply_add(x, x, -square);
    fourth =
        (rest - V{} >= 8) & (fourth < Math::infinity) ? Math::multiply_add(square, square, lost) : fourth;
    take(8, fourth * fourth);
  }
  take(4, fourth);
  take(2, square);
  take(1, x);
  const V fraction = rest - V{};
  if (any(rest == T(0.5))) {
    result = rest == T(0.5) ? Math::abs(result) : result;
    take(T(0.5), Math::sqrt(x + 0));
  }
  // In this range neither it nor its reciprocal has lost a bit. Other results need no such care if they come
  // from products alone, or from one division.
  constexpr T least = std::numeric_limits<T>::min();
  const auto in_range = (Math::abs(result) >= least) & (Math::abs(result) <= 1 / least);
  const auto done = (rest - V{} == 0) & (in_range | (x == 0) | ((fraction == 0) & (y - V{} >= -1)));
  if (any(y < 0)) result = y < 0 ? 1 / result : result;
  if (!Math::any(~done)) return result;
  return done ? result : Math::general_power(x, y - V{});
}

}  // namespace tape::detail::cpu::TAPE_SIMD
