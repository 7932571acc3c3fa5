#pragma once

namespace tape::detail {

// A running sum of T whose error does not grow with its length.
template <class T>
struct LongSum {
  double total = 0;

  constexpr void add(double term) { total += term; }
  constexpr double value() const { return total; }
};

// There is nothing wider, so the rounding error of each addition is carried along.
template <>
struct LongSum<double> {
  double total = 0, lost = 0;

  constexpr void add(double term) {
    const double next = total + term;
    const double taken = next - total;
    lost += (total - (next - taken)) + (term - taken);
    total = next;
  }
  constexpr double value() const { return lost == lost && lost != 0 ? total + lost : total; }
};

}  // namespace tape::detail
