// The op table's tensors are tiny. The tests here compare the two backends at the sizes, alignments and
// layouts that choose among the CUDA kernels' paths.
#pragma once

#include <array>

#include "support/checks.h"

namespace tape::testing {

inline constexpr std::array every_width = {DType::uint8, DType::float16, DType::float32, DType::int64};

// Each of these makes its tensor on the default device, and the same one on every device.
inline Tensor whole_numbers(const Shape& shape, DType dtype = DType::float32, int seed = 1) {
  return cast(Rng(seed).integers(shape, dtype == DType::uint8 ? 0 : -100, 100), dtype);
}
inline Tensor fractions(const Shape& shape, DType dtype = DType::float32, int seed = 2) {
  return Rng(seed).uniform(shape, -1, 1, dtype);
}
inline Tensor picks(const Shape& shape, std::int64_t bound, int seed = 3) {
  return Rng(seed).integers(shape, 0, bound);
}

// Without the first `count` of the last axis, so that rows start off their alignment.
inline Tensor shifted(const Tensor& x, int count = 1) { return slice(x, -1, count, x.dim(-1)); }

inline Verdict agrees(const std::function<Tensor()>& program, double tolerance = 0,
                      Device device = Device::cuda()) {
  const DeviceScope host(Device::cpu());
  const Tensor expected = program();
  const DeviceScope scope(device);
  const Tensor actual = program();
  if (actual.device() != device) return {"the result is on another device"};
  return same(actual, expected, tolerance);
}

// The result and the gradient, with uneven weights on the result, as one vector.
inline Tensor with_slope(const Function& function, const Tensor& x) {
  GradientTape tape;
  tape.watch(x);
  const Tensor y = function(x);
  const Tensor gradient = tape.gradient(y, x, {{fractions(y.shape(), y.dtype(), 9)}});
  return concat({reshape(y, {-1}), reshape(gradient, {-1})}, 0);
}

}  // namespace tape::testing
