// An elementwise op on arrays of floats.
#pragma once

#include "kernels/common/special_functions.h"
#include "kernels/cpu/simd/vector_math.h"

namespace tape::detail::cpu::TAPE_SIMD {

// An input that the op does not have is the first one again.
template <ElementOp op, class T>
std::array<const T*, 3> typed_inputs(const void* const* inputs) {
  const auto input = [&](int i) { return static_cast<const T*>(inputs[i < traits_of(op).arity ? i : 0]); };
  return {input(0), input(1), input(2)};
}

// 16-bit floats are computed in float32.
template <ElementOp op, class T>
[[gnu::flatten]] void float_loop(const void* const* inputs, void* out, std::int64_t count) {
  using Math = VectorMath<std::conditional_t<HalfType<T>, float, T>>;
  const auto in = typed_inputs<op, T>(inputs);
  Math::for_each(0, count, [in, out](std::int64_t i, std::int64_t n) {
    const auto load = [&](const T* x) {
      const auto value = Math::load(x + i, n);
      // A 0 in the spare lanes would send some functions down their slow path.
      if (traits_of(op).cost != ElementTraits::Cost::heavy || n == Math::lanes) return value;
      return Math::first_lanes(n) ? value : Math::all(value[0]);
    };
    Math::store(static_cast<T*>(out) + i,
                FloatFunctions<Math>::template evaluate<op>(load(in[0]), load(in[1]), load(in[2])), n);
  });
}

// Calls body(x, number, out) for each row.
template <class T, class Body>
void for_each_numbered_row(const NumberRows rows, const Body& body) {
  using Wide = std::conditional_t<HalfType<T>, float, T>;
  for (std::int64_t row = 0; row < rows.rows; ++row) {
    const std::byte* number = rows.numbers + row * rows.number_step;
    body(reinterpret_cast<const T*>(rows.x + row * rows.x_step),
         rows.has_wide_numbers ? *reinterpret_cast<const Wide*>(number)
                               : convert<Wide>(*reinterpret_cast<const T*>(number)),
         reinterpret_cast<T*>(rows.out + row * rows.out_step));
  }
}

template <ElementOp op, class T, int number_input>
[[gnu::flatten]] void number_loop(const NumberRows& rows) {
  for_each_numbered_row<T>(rows, [count = rows.columns]<class Wide>(const T* x, Wide given, T* out) {
    using Math = VectorMath<Wide>;
    const auto result = [x, number = Math::all(given)](std::int64_t i, std::int64_t n) {
      const auto value = Math::load(x + i, n);
      return FloatFunctions<Math>::template evaluate<op>(number_input == 0 ? number : value,
                                                         number_input == 0 ? value : number, value);
    };
    if (count < Math::lanes) return Math::store(out, result(0, count), count);
    // The last register overlaps the one before it. It is computed first, since `out` may be the input.
    const auto last = result(count - Math::lanes, Math::lanes);
    for (std::int64_t i = 0; i < count - Math::lanes; i += Math::lanes)
      Math::store(out + i, result(i, Math::lanes), Math::lanes);
    Math::store(out + count - Math::lanes, last, Math::lanes);
  });
}

// The number loop of clip, whose upper bound follows the lower one in memory.
template <class T>
[[gnu::flatten]] void clip_loop(const NumberRows& rows) {
  using Math = VectorMath<T>;
  const auto high = Math::all(reinterpret_cast<const T*>(rows.numbers)[1]);
  for_each_numbered_row<T>(rows, [high, count = rows.columns](const T* x, T low, T* out) {
    Math::for_each(0, count, [=](std::int64_t i, std::int64_t n) {
      Math::store(out + i, FloatFunctions<Math>::clip(Math::load(x + i, n), Math::all(low), high), n);
    });
  });
}

// The number loop of pow. Each usual exponent, given in halves, has a loop in which it is a constant.
template <class T, int... halves>
[[gnu::flatten]] void power_loop(const NumberRows& rows) {
  for_each_numbered_row<T>(rows, [count = rows.columns](const T* x, T exponent, T* out) {
    using Math = VectorMath<T>;
    const auto raise_to = [=](T y) {
      Math::for_each(0, count, [=](std::int64_t i, std::int64_t n) {
        Math::store(out + i, Math::pow(Math::load(x + i, n), y), n);
      });
      return true;
    };
    if (!((2 * exponent == halves && raise_to(T(0.5) * halves)) || ...)) raise_to(exponent);
  });
}

inline NumberLoop find_power_loop(DType dtype, int number_input) {
  if (number_input != 1) return nullptr;
  if (dtype == DType::float32) return power_loop<float, -4, -2, -1, 1, 4, 6>;
  return dtype == DType::float64 ? power_loop<double, -4, -2, -1, 1, 4, 6> : nullptr;
}

}  // namespace tape::detail::cpu::TAPE_SIMD
