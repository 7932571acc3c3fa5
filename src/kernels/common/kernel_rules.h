// Small rules that the kernels of every backend must agree on.
#pragma once

#include <algorithm>
#include <bit>
#include <limits>

#include "tape/core/kernel_options.h"
#include "tape/core/window.h"

namespace tape::detail {

// An unsigned number that sorts as `value` should, so that one sort serves every dtype and ordering.
template <class T>
constexpr std::uint64_t sort_key(T value, Ordering ordering) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63;
  std::uint64_t key = 0;
  if constexpr (std::same_as<T, std::uint64_t>) {
    key = value;  // no dtype has this type, so it is a key already
  } else if constexpr (std::integral<T>) {
    key = static_cast<std::uint64_t>(convert<std::int64_t>(value)) ^ sign;
  } else {
    const double real = convert<double>(value) + 0.0;  // -0.0 equals 0.0
    if (real != real) return ordering == Ordering::ascending ? UINT64_MAX : 0;
    const auto bits = std::bit_cast<std::uint64_t>(real);
    key = bits ^ (sign | (0 - (bits >> 63)));
  }
  return ordering == Ordering::descending ? ~key : key;
}

// How many elements of an ascending row come before `value`. The loop has no branch to mispredict.
template <class Sorted, class T>
constexpr std::int64_t insertion_point(const Sorted* row, std::int64_t width, T value, bool after_equals) {
  const std::uint64_t key = sort_key(value, Ordering::ascending);
  std::int64_t first = 0;
  for (; width > 0; width /= 2) {
    const std::uint64_t middle = sort_key(row[first + width / 2], Ordering::ascending);
    const auto passes = static_cast<std::int64_t>((middle < key) | (after_equals & (middle == key)));
    first += (width - width / 2) & -passes;
  }
  return first;
}

constexpr double result_over_nothing(Reduction reduction, DType dtype) {
  switch (reduction) {
    case Reduction::sum:
    case Reduction::norm: return 0;
    case Reduction::mean: return std::numeric_limits<double>::quiet_NaN();
    case Reduction::product: return 1;
    case Reduction::maximum: return dtype == DType::boolean ? 0 : -std::numeric_limits<double>::infinity();
    case Reduction::minimum: break;
  }
  return std::numeric_limits<double>::infinity();
}

// Along one axis, the positions of the image that a window covers.
struct Covered {
  constexpr Covered(const WindowAxis& axis, std::int64_t output, std::int64_t extent)
      : first(std::max<std::int64_t>(axis.start(output), 0)),
        count(std::min(axis.start(output) + axis.taps, extent) - first) {}
  std::int64_t first, count;
};

// Throws the IndexError for the element at a flat position of indices of that shape.
[[noreturn]] void fail_index(const Shape& shape, std::int64_t position, std::int64_t value,
                             std::int64_t bound);

}  // namespace tape::detail
