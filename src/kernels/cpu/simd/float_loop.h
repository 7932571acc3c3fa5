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

// The same for an op of two inputs, of which `input` is one number, of the type that is computed in.
template <ElementOp op, class T, int input>
[[gnu::flatten]] void number_loop(const void* const* inputs, void* out, std::int64_t count) {
  using Wide = std::conditional_t<HalfType<T>, float, T>;
  using Math = VectorMath<Wide>;
  const auto number = Math::all(*static_cast<const Wide*>(inputs[input]));
  const auto result = [number, x = static_cast<const T*>(inputs[1 - input])](std::int64_t i, std::int64_t n) {
    const auto value = Math::load(x + i, n);
    return FloatFunctions<Math>::template evaluate<op>(input == 0 ? number : value,
                                                       input == 0 ? value : number, value);
  };
  T* to = static_cast<T*>(out);
  if (count < Math::lanes) return Math::store(to, result(0, count), count);
  // The last register overlaps the one before it. It is computed first, since `out` may be the input.
  const auto last = result(count - Math::lanes, Math::lanes);
  for (std::int64_t i = 0; i < count - Math::lanes; i += Math::lanes)
    Math::store(to + i, result(i, Math::lanes), Math::lanes);
  Math::store(to + count - Math::lanes, last, Math::lanes);
}

// The number loop of pow. Each usual exponent, given in halves, has a loop in which it is a constant.
template <class T, int... halves>
[[gnu::flatten]] void power_loop(const void* const* inputs, void* out, std::int64_t count) {
  using Math = VectorMath<T>;
  const T exponent = *static_cast<const T*>(inputs[1]);
  const auto raise_to = [=, x = static_cast<const T*>(inputs[0])](T y) {
    Math::for_each(0, count, [=](std::int64_t i, std::int64_t n) {
      Math::store(static_cast<T*>(out) + i, Math::pow(Math::load(x + i, n), y), n);
    });
    return true;
  };
  if (!((2 * exponent == halves && raise_to(T(0.5) * halves)) || ...)) raise_to(exponent);
}

}  // namespace tape::detail::cpu::TAPE_SIMD
