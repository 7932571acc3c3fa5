// Two ways to take rows through registers. In both, a register holds for each lane a value of that lane's
// row.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/cpu/simd/vector_math.h"

namespace tape::detail::cpu::TAPE_SIMD {

// Two sums that share a pass.
template <class T>
struct TwoSums {
  typename VectorMath<T>::Value first{}, second{};
};

// One row, with neighbours in the lanes.
template <class T>
class AlongRow {
  using Math = VectorMath<T>;
  using V = typename Math::Value;
  static constexpr int lanes = Math::lanes;

 public:
  using Element = T;
  explicit AlongRow(std::int64_t width) : width_(width) {}

  template <class Function, class... Rows>
  void map(T* out, Function function, const Rows*... rows) const {
    Math::for_each(0, width_, [=](std::int64_t i, std::int64_t n) {
      Math::store(out + i, function(Math::load(rows + i, n)...), n);
    });
  }

  // Each is divided by `divisor`. Short blocks are summed in T, and their totals in double.
  template <class Function, class... Rows>
  TwoSums<T> sums(double divisor, Function function, const Rows*... rows) const {
    constexpr std::int64_t block = 64 * lanes;
    const auto total_of = [](V partial) { return Math::fold_lanes(partial, std::plus()); };
    const auto partial_from = [&](std::int64_t start) {
      const auto add = [](TwoSums<T> a, TwoSums<T> b) {
        return TwoSums<T>{a.first + b.first, a.second + b.second};
      };
      const auto terms = [&](std::int64_t i, std::int64_t n) {
        const TwoSums<T> own = function(Math::load(rows + i, n)...);
        if (n == lanes) return own;
        return TwoSums<T>{Math::first_lanes(n) ? own.first : V{}, Math::first_lanes(n) ? own.second : V{}};
      };
      return fold(start, std::min(start + block, width_), TwoSums<T>{}, terms, add);
    };
    double first = 0;
    double second = 0;
    for (std::int64_t start = 0; start < width_; start += block) {
      const TwoSums<T> partial = partial_from(start);
      if (width_ <= block) {
        return {Math::all(total_of(partial.first) / static_cast<T>(divisor)),
                Math::all(total_of(partial.second) / static_cast<T>(divisor))};
      }
      first += total_of(partial.first);
      second += total_of(partial.second);
    }
    return {Math::all(static_cast<T>(first / divisor)), Math::all(static_cast<T>(second / divisor))};
  }

  // It ignores NaN.
  V maximum(const T* x) const {
    const V least = Math::all(-Math::infinity);
    const auto keep = [](V top, V v) { return v > top ? v : top; };
    const auto values = [&](std::int64_t i, std::int64_t n) {
      return n == lanes ? Math::load(x + i, n) : Math::first_lanes(n) ? Math::load(x + i, n) : least;
    };
    return Math::all(Math::fold_lanes(fold(0, width_, least, values, keep), keep));
  }

  static V at(const T* x, const std::int64_t* position) { return Math::all(x[*position]); }
  static void put(V value, T* x, const std::int64_t* position) { x[*position] = value[0]; }
  std::int64_t width() const { return width_; }

 private:
  // In two strands, which do not wait for each other.
  template <class Total, class Terms, class Combine>
  static Total fold(std::int64_t first, std::int64_t last, Total even, Terms terms, Combine combine) {
    Total odd = even;
    for (; first + 2 * lanes <= last; first += 2 * lanes) {
      even = combine(even, terms(first, lanes));
      odd = combine(odd, terms(first + lanes, lanes));
    }
    for (; first < last; first += lanes)
      even = combine(even, terms(first, std::min<std::int64_t>(lanes, last - first)));
    return combine(even, odd);
  }

  std::int64_t width_;
};

// Short rows, one in each lane. They lie transposed, with `step` from one element of a row to the next.
template <class T>
class AcrossRows {
  using Math = VectorMath<T>;
  using V = typename Math::Value;
  static constexpr int lanes = Math::lanes;

 public:
  using Element = T;
  static constexpr std::int64_t step = 192 / sizeof(T);
  explicit AcrossRows(std::int64_t width) : width_(width) {}

  template <class Function, class... Rows>
  void map(T* out, Function function, const Rows*... rows) const {
    for (std::int64_t i = 0; i < width_ * step; i += step)
      Math::store(out + i, function(Math::load(rows + i, lanes)...), lanes);
  }

  template <class Function, class... Rows>
  TwoSums<T> sums(double divisor, Function function, const Rows*... rows) const {
    TwoSums<T> totals;
    for (std::int64_t i = 0; i < width_ * step; i += step) {
      const TwoSums<T> own = function(Math::load(rows + i, lanes)...);
      totals = {totals.first + own.first, totals.second + own.second};
    }
    return {totals.first / static_cast<T>(divisor), totals.second / static_cast<T>(divisor)};
  }

  V maximum(const T* x) const {
    V top = Math::all(-Math::infinity);
    for (std::int64_t i = 0; i < width_ * step; i += step) {
      const V v = Math::load(x + i, lanes);
      top = v > top ? v : top;
    }
    return top;
  }

  static V at(const T* x, const std::int64_t* positions) {
    V values{};
    for (int lane = 0; lane < lanes; ++lane) values[lane] = x[positions[lane] * step + lane];
    return values;
  }
  static void put(V values, T* x, const std::int64_t* positions) {
    for (int lane = 0; lane < lanes; ++lane) x[positions[lane] * step + lane] = values[lane];
  }
  std::int64_t width() const { return width_; }

 private:
  std::int64_t width_;
};

}  // namespace tape::detail::cpu::TAPE_SIMD
