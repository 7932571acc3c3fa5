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

template <ElementOp op, class T>
[[gnu::flatten]] void float_loop(const void* const* inputs, void* out, std::int64_t count) {
  using Math = VectorMath<T>;
  const auto in = typed_inputs<op, T>(inputs);
  Math::for_each(0, count, [in, out](std::int64_t i, std::int64_t n) {
    const auto result = FloatFunctions<Math>::template evaluate<op>(
        Math::load(in[0] + i, n), Math::load(in[1] + i, n), Math::load(in[2] + i, n));
    Math::store(static_cast<T*>(out) + i, result, n);
  });
}

}  // namespace tape::detail::cpu::TAPE_SIMD
