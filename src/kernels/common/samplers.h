// A sampler turns one Philox block into a few random elements. Element i comes from a fixed part of a fixed
// block, so threads and devices can share the work freely.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/common/any_device.h"
#include "kernels/common/philox.h"
#include "tape/core/kernel_options.h"

namespace tape::detail {

using RandomWords = std::array<std::uint32_t, 4>;

template <class T>
class RealSampler {
 public:
  using Real = std::conditional_t<std::same_as<T, double>, double, float>;
  using Element = T;
  static constexpr int per_block = sizeof(RandomWords) / sizeof(Real);

  RealSampler(const Distribution& distribution, DType dtype)
      : normal_(distribution.kind == Distribution::Kind::normal),
        low_(distribution.low.real),
        high_(distribution.high.real),
        least_(round_towards(low_, dtype, true)),
        most_(round_towards(std::nextafter(high_, low_), dtype, false)) {}

  TAPE_ANY_DEVICE std::array<T, per_block> operator()(const RandomWords& words) const {
    std::array<T, per_block> elements{};
    for (int i = 0; i < per_block; i += 2) {
      const Real first = fraction(words, i);
      const Real second = fraction(words, i + 1);
      if (normal_) {  // the Box-Muller transform
        const Real radius = std::sqrt(-2 * std::log(1 - first));
        const Real angle = 2 * std::numbers::pi_v<Real> * second;
        elements[i] = convert<T>(radius * std::cos(angle));
        elements[i + 1] = convert<T>(radius * std::sin(angle));
      } else {
        elements[i] = uniform(first);
        elements[i + 1] = uniform(second);
      }
    }
    return elements;
  }

  // In [0, 1), of 24 bits or of 53.
  static constexpr Real fraction(const RandomWords& words, int i) {
    if constexpr (sizeof(Real) == 4) {
      return static_cast<float>(static_cast<std::int32_t>(words[i] >> 8)) * 0x1p-24F;
    } else {
      return static_cast<double>(join_words(words[2 * i], words[2 * i + 1]) >> 11) * 0x1p-53;
    }
  }
  constexpr T uniform(double u) const {
    return convert<T>(std::min(std::max(low_ * (1 - u) + high_ * u, least_), most_));
  }

 private:
  bool normal_;
  double low_, high_;
  double least_, most_;  // rounding must not carry a value out of [low, high)
};

// The top of a 128-bit fraction times the range, whose bias is below 2^-64.
class IntegerSampler {
 public:
  using Element = std::uint64_t;
  static constexpr int per_block = 1;

  explicit IntegerSampler(const Distribution& distribution)
      : low_(distribution.low.integer), range_(distribution.high.integer - low_) {}

  constexpr std::array<Element, per_block> operator()(const RandomWords& words) const {
    const __uint128_t range = range_;
    const __uint128_t scaled =
        range * join_words(words[0], words[1]) + ((range * join_words(words[2], words[3])) >> 64);
    return {low_ + static_cast<std::uint64_t>(scaled >> 64)};
  }

 private:
  std::uint64_t low_, range_;
};

template <class Visitor>
void visit_sampler(const Distribution& distribution, DType dtype, Visitor visitor) {
  if (distribution.kind == Distribution::Kind::integers) return visitor(IntegerSampler(distribution));
  visit_dtype(dtype, [&]<class T>() {
    if constexpr (!std::integral<T>) visitor(RealSampler<T>(distribution, dtype));
  });
}

}  // namespace tape::detail
