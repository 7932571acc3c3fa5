// The element types, and conversion between them.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "tape/api/runtime.h"

namespace tape::detail {

inline constexpr std::size_t dtype_count = 8;

constexpr bool is_float(DType dtype) { return dtype >= DType::float16; }
constexpr bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
constexpr bool is_index(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }
// The dtype that arithmetic on `dtype` is done in.
constexpr DType compute_dtype(DType dtype) { return is_half(dtype) ? DType::float32 : dtype; }

inline constexpr std::array<std::uint8_t, dtype_count> element_sizes = {1, 1, 4, 8, 2, 2, 4, 8};
constexpr std::int64_t size_of(DType dtype) { return element_sizes[static_cast<std::size_t>(dtype)]; }

struct Float16 {
  std::uint16_t bits;

  static constexpr Float16 nearest(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t sign = (all >> 16) & 0x8000;
    const std::uint32_t magnitude = all & 0x7fffffff;
    constexpr std::uint32_t rebias = (127 - 15) << 23;
    std::uint32_t rest = 0;
    if (magnitude > 0x7f800000) {
      rest = 0x7e00;
    } else if (magnitude >= std::bit_cast<std::uint32_t>(65536.0F)) {
      rest = 0x7c00;
    } else if (magnitude < std::bit_cast<std::uint32_t>(0x1p-14F)) {
      // The last bit of 0.5 is worth 2^-24, so the addition rounds to a subnormal's precision.
      rest = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
             std::bit_cast<std::uint32_t>(0.5F);
    } else {
      rest = (magnitude - rebias + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    }
    return {static_cast<std::uint16_t>(sign | rest)};
  }
  constexpr float widened() const {
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t rest = bits & 0x7fffU;
    std::uint32_t magnitude = (rest << 13) + ((127 - 15) << 23);
    if (rest >= 0x7c00) magnitude |= 0x7f800000;
    if (rest < 0x400)
      magnitude = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(rest)) * 0x1p-24F);
    return std::bit_cast<float>(sign | magnitude);
  }
};

struct BFloat16 {
  std::uint16_t bits;

  static constexpr BFloat16 nearest(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (all & 0x7fffffff) > 0x7f800000;
    return {static_cast<std::uint16_t>((is_nan ? all | 0x400000 : all + 0x7fff + ((all >> 16) & 1)) >> 16)};
  }
  constexpr float widened() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }
};

template <class T>
concept HalfType = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

// Rounds to odd, so that rounding the result again to 16 bits equals rounding `value` once.
constexpr float to_sticky_float(double value) {
  // It keeps 13 bits, two more than float16, which even a subnormal float has wherever bfloat16 is not 0.
  constexpr std::uint64_t lacking = (std::uint64_t{1} << 40) - 1;
  const auto bits = std::bit_cast<std::uint64_t>(value);
  return static_cast<float>(std::bit_cast<double>((bits | ((bits & lacking) + lacking)) & ~lacking));
}

// The one definition of `cast`: floats round to nearest; integers truncate and saturate, and NaN gives 0.
template <class To, class From>
constexpr To convert(From value) {
  if constexpr (std::same_as<To, From>) {
    return value;
  } else if constexpr (HalfType<From>) {
    return convert<To>(value.widened());
  } else if constexpr (HalfType<To> && std::same_as<From, float>) {
    return To::nearest(value);
  } else if constexpr (HalfType<To>) {
    return To::nearest(to_sticky_float(static_cast<double>(value)));
  } else if constexpr (std::same_as<To, bool>) {
    return value != 0;
  } else if constexpr (std::floating_point<To> || (std::integral<From> && sizeof(From) <= sizeof(To))) {
    return static_cast<To>(value);
  } else if constexpr (std::integral<From> || sizeof(To) == 1) {
    constexpr auto least = static_cast<From>(std::numeric_limits<To>::min());
    constexpr auto most = static_cast<From>(std::numeric_limits<To>::max());
    const From raised = value > least ? value : least;
    return static_cast<To>(raised < most ? raised : most);
  } else {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value > static_cast<From>(Limits::min())) return static_cast<To>(value);
    return value <= static_cast<From>(Limits::min()) ? Limits::min() : To{0};
  }
}

// Calls `visitor.template operator()<T>()` with the element type of `dtype`.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::boolean: return visitor.template operator()<bool>();
    case DType::uint8: return visitor.template operator()<std::uint8_t>();
    case DType::int32: return visitor.template operator()<std::int32_t>();
    case DType::int64: return visitor.template operator()<std::int64_t>();
    case DType::float16: return visitor.template operator()<Float16>();
    case DType::bfloat16: return visitor.template operator()<BFloat16>();
    case DType::float32: return visitor.template operator()<float>();
    case DType::float64: break;
  }
  return visitor.template operator()<double>();
}

// The same for a dtype that is float32 or float64.
template <class Visitor>
void visit_wide_float(DType dtype, const Visitor& visitor) {
  dtype == DType::float32 ? visitor.template operator()<float>() : visitor.template operator()<double>();
}

// The same with an unsigned integer of `bytes`, for code that only moves bits.
template <class Visitor>
decltype(auto) visit_size(std::int64_t bytes, Visitor&& visitor) {
  switch (bytes) {
    case 1: return visitor.template operator()<std::uint8_t>();
    case 2: return visitor.template operator()<std::uint16_t>();
    case 4: return visitor.template operator()<std::uint32_t>();
    default: return visitor.template operator()<std::uint64_t>();
  }
}

// Writes `number` as one element of `dtype`. Throws if that is an integer type that cannot hold it exactly.
void store_number(const Number& number, DType dtype, void* element);
// The nearest value of a float dtype that is not below (`up`), or not above, a finite `value`.
double round_towards(double value, DType dtype, bool up);

}  // namespace tape::detail
