// The same values, laid out in memory in different ways.
#pragma once

#include <array>
#include <cstring>

#include "support/checks.h"

namespace tape::testing {

inline constexpr std::array float_dtypes = {DType::float16, DType::bfloat16, DType::float32, DType::float64};
inline constexpr std::array all_dtypes = {DType::boolean, DType::uint8,    DType::int32,   DType::int64,
                                          DType::float16, DType::bfloat16, DType::float32, DType::float64};

// Dense, in a buffer of its own.
inline Tensor fresh_copy(const Tensor& x) { return pad(x, Paddings(x.rank(), {0, 0})); }

inline Tensor column_major(const Tensor& x) { return transpose(fresh_copy(transpose(x))); }
inline Tensor backwards(const Tensor& x) { return flip(fresh_copy(flip(x, Axes::all())), Axes::all()); }
// Every other element of a buffer.
inline Tensor with_gaps(const Tensor& x) { return unstack(stack({zeros_like(x), x}, -1), -1)[1]; }
// The inside of a larger tensor.
inline Tensor inset(const Tensor& x) {
  Tensor view = pad(x, Paddings(x.rank(), {1, 2}));
  for (int axis = 0; axis < x.rank(); ++axis) view = slice(view, axis, 1, -2);
  return view;
}

inline constexpr std::array layouts = {fresh_copy, column_major, backwards, with_gaps, inset};

// Unlike same(), this tells -0.0 from 0.0, and is quick on large tensors.
inline Verdict same_bits(const Tensor& actual, const Tensor& expected) {
  const Values a = actual.to_vector<double>();
  const Values b = expected.to_vector<double>();
  if (actual.shape() == expected.shape() && actual.dtype() == expected.dtype() &&
      (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(double)) == 0)) {
    return {};
  }
  return {"the bits differ; " + same(actual, expected).complaint};
}

}  // namespace tape::testing
