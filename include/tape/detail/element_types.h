// How C++ types map to dtypes.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "tape/api/runtime.h"

namespace tape::detail {

template <class T>
concept ElementType =
    std::same_as<T, bool> || std::same_as<T, std::uint8_t> || std::same_as<T, float> ||
    std::same_as<T, double> || (std::signed_integral<T> && (sizeof(T) == 4 || sizeof(T) == 8));

template <ElementType T>
consteval DType dtype_of() {
  if (std::same_as<T, bool>) return DType::boolean;
  if (std::floating_point<T>) return sizeof(T) == 4 ? DType::float32 : DType::float64;
  if (sizeof(T) == 1) return DType::uint8;
  return sizeof(T) == 4 ? DType::int32 : DType::int64;
}

// The element type through which a tensor is read as T.
template <class T>
using ReadType =
    std::conditional_t<ElementType<T>, T, std::conditional_t<std::integral<T>, std::int64_t, double>>;

template <class T>
T from_read_type(ReadType<T> value) {
  if constexpr (std::integral<T> && !ElementType<T>) {
    using Limits = std::numeric_limits<T>;
    if (value < static_cast<std::int64_t>(Limits::min())) return Limits::min();
    if (value > Integer(Limits::max())) return Limits::max();
  }
  return static_cast<T>(value);
}

}  // namespace tape::detail
