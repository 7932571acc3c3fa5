#pragma once

namespace tape::detail {

// A running sum of T whose error does not grow with its length. `Wide` may be a vector of doubles.
template <class T, class Wide = double>
struct LongSum {
  Wide total{};

  constexpr void add(Wide term) { total += term; }
  constexpr Wide value() const { return total; }
};

// There is nothing wider, so the rounding error of each addition is carried along.
template <class Wide>
struct LongSum<double, Wide> {
  Wide total{}, lost{};

  constexpr void add(Wide term) {
    const Wide next = total + term;
    const Wide taken = next - total;
    lost += (total - (next - taken)) + (term - taken);
    total = next;
  }
  constexpr Wide value() const { return (lost < 0) | (lost > 0) ? total + lost : total; }
};

}  // namespace tape::detail
