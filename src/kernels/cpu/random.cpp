// Element i comes from a fixed part of a fixed Philox block, so threads and devices can share the work
// freely.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "tape/core/philox.h"

namespace tape::detail::cpu {
namespace {

using RandomWords = std::array<std::uint32_t, 4>;

// One block as fractions in [0, 1): four of 24 bits, or two of 53.
template <class Real>
auto fractions(const RandomWords& words) {
  std::array<Real, sizeof words / sizeof(Real)> values{};
  for (std::size_t i = 0; i < values.size(); ++i) {
    if constexpr (sizeof(Real) == 4) {
      values[i] = static_cast<float>(words[i] >> 8) * 0x1p-24F;
    } else {
      values[i] = static_cast<double>(join_words(words[2 * i], words[2 * i + 1]) >> 11) * 0x1p-53;
    }
  }
  return values;
}

// `make` turns one block into an array of elements.
template <class Make>
void fill_from_blocks(RngState state, const View& out, Make make) {
  using Elements = decltype(make(RandomWords{}));
  constexpr std::int64_t per_block = std::tuple_size_v<Elements>;
  auto* elements = out.as<typename Elements::value_type>();
  parallel_for(divide_up(out.size, per_block), out.size * 16, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t block = first; block < last; ++block) {
      const Elements made = make(philox(state, block));
      for (std::int64_t i = 0; i < per_block && block * per_block + i < out.size; ++i)
        elements[block * per_block + i] = made[i];
    }
  });
}

// The Box-Muller transform.
template <class Real, std::size_t count>
void make_normal(std::array<Real, count>& values) {
  for (std::size_t i = 0; i < count; i += 2) {
    const Real radius = std::sqrt(-2 * std::log(1 - values[i]));
    const Real angle = 2 * std::numbers::pi_v<Real> * values[i + 1];
    values[i] = radius * std::cos(angle);
    values[i + 1] = radius * std::sin(angle);
  }
}

template <class T>
void fill_reals(const Distribution& distribution, RngState state, const View& out) {
  using Real = std::conditional_t<std::same_as<T, double>, double, float>;
  const double low = distribution.low.real;
  const double high = distribution.high.real;
  // Rounding must not carry a value out of [low, high).
  const double least = round_towards(low, out.dtype, true);
  const double most = round_towards(std::nextafter(high, low), out.dtype, false);
  fill_from_blocks(state, out, [&](const RandomWords& words) {
    auto values = fractions<Real>(words);
    const bool normal = distribution.kind == Distribution::Kind::normal;
    if (normal) make_normal(values);
    std::array<T, values.size()> elements{};
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double u = values[i];
      elements[i] = convert<T>(normal ? u : std::min(std::max(low * (1 - u) + high * u, least), most));
    }
    return elements;
  });
}

// The top of a 128-bit fraction times the range, whose bias is below 2^-64.
void fill_integers(const Distribution& distribution, RngState state, const View& out) {
  __extension__ using Wide = unsigned __int128;
  const auto low = static_cast<std::uint64_t>(distribution.low.integer);
  const Wide range = static_cast<std::uint64_t>(distribution.high.integer) - low;
  fill_from_blocks(state, out, [&](const RandomWords& words) {
    const Wide scaled =
        range * join_words(words[0], words[1]) + ((range * join_words(words[2], words[3])) >> 64);
    return std::array{low + static_cast<std::uint64_t>(scaled >> 64)};
  });
}

}  // namespace

void CpuBackend::random(const Distribution& distribution, const View& state, const View& out) {
  const RngState words{state.as<std::uint64_t>()[0], state.as<std::uint64_t>()[1]};
  if (distribution.kind == Distribution::Kind::integers) return fill_integers(distribution, words, out);
  visit_dtype(out.dtype, [&]<class T>() {
    if constexpr (!std::integral<T>) fill_reals<T>(distribution, words, out);
  });
}

}  // namespace tape::detail::cpu
