#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "harness.h"

namespace bench {

Floats Inputs::normal(const Indices& shape, float deviation) {
  Floats values(std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()));
  // The sum of four 16-bit uniforms is normal enough, and several times faster to make.
  std::ranges::generate(values, [&] {
    const std::uint64_t bits = engine_();
    const auto total = static_cast<float>((bits & 0xffff) + ((bits >> 16) & 0xffff) +
                                          ((bits >> 32) & 0xffff) + (bits >> 48));
    return (total / 65536 - 2) * 1.7320508F * deviation;
  });
  return values;
}

Indices Inputs::integers(std::int64_t high, std::int64_t count) {
  Indices values(count);
  std::ranges::generate(values, [&] { return static_cast<std::int64_t>(engine_() % high); });
  return values;
}

// The first steps of a shuffle, which remembers only the places that it has changed.
Indices Inputs::distinct(std::int64_t high, std::int64_t count) {
  std::unordered_map<std::int64_t, std::int64_t> moved;
  const auto at = [&](std::int64_t place) { return moved.contains(place) ? moved[place] : place; };
  Indices values;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t place = i + static_cast<std::int64_t>(engine_() % (high - i));
    values.push_back(at(place));
    moved[place] = at(i);
  }
  return values;
}

}  // namespace bench
