// What every op's file starts from: dispatch, the common checks, and the ops that rules are made of.
#pragma once

#include <cmath>
#include <limits>

#include "ops/pullback.h"
#include "tape/api/creation.h"
#include "tape/api/ops.h"
#include "tape/core/fail.h"
#include "tape/dispatch/apply.h"
#include "tape/dispatch/batch.h"
#include "tape/dispatch/call.h"

namespace tape::detail {

inline void require_same_dtype(const TensorSpec& a, const TensorSpec& b) {
  if (a.dtype != b.dtype) fail("dtypes {} and {} do not mix; convert one with cast", a.dtype, b.dtype);
}
inline void require_float(DType dtype) {
  if (!is_float(dtype)) fail("needs floats, but got {}; convert with cast", dtype);
}
inline void require_number(DType dtype) {
  if (dtype == DType::boolean) fail("needs numbers, but got boolean; convert with cast");
}
inline void require_boolean(DType dtype) {
  if (dtype != DType::boolean) fail("needs booleans, but got {}; use a comparison or cast", dtype);
}
inline void require_index(DType dtype) {
  if (!is_index(dtype)) fail("indices must be int32 or int64, but got {}; convert with cast", dtype);
}
inline void require_same_shape(const Shape& a, const Shape& b) {
  if (a != b) fail("shapes {} and {} must be equal", a, b);
}

inline constexpr double unbounded = std::numeric_limits<double>::infinity();
// Throws unless low <= value < high.
inline void check_setting(const char* name, double value, double low, double high) {
  if (std::isnan(value) || value < low || value >= high)
    fail("{} is {}, but must be in [{}, {})", name, value, low, high);
}
inline void check_count(const char* name, std::int64_t count) {
  if (count < 1) fail("{} is {}, but must be at least 1", name, count);
}
// x as a constant, once all of `holds` is found true. The check is an op, so it belongs to the computation,
// but on a GPU it waits for the device.
Tensor checked(const Tensor& x, const Tensor& holds, const char* complaint);
// The same check, which throws GradientError.
void check_in_rule(const Tensor& holds, const char* complaint);

// A gradient or tangent times, or over, a local quantity. It is 0 if either factor is, even against inf or
// NaN.
Tensor chain(Operand derivative, Operand factor);
Tensor chain_divide(Operand derivative, Operand divisor);
// Both at once, so that the product may be out of range where the result is not.
Tensor chain_ratio(Tensor derivative, const Tensor& factor, const Tensor& divisor);

// a + b inside a rule, without the cost of a public call.
Tensor add_terms(Tensor&& a, Tensor&& b);

Tensor filled(const TensorSpec& spec, Number value);
// 0 to count - 1, as int64.
Tensor counting(std::int64_t count, Device device);

// The same values as a new tensor, whose gradient flows on to x.
Tensor identity(Operand x);
// Undoes broadcasting. A sum of 16-bit floats is float32.
Tensor sum_to_shape(Tensor x, const Shape& shape);
// Swaps two axes, as a view.
Tensor swap_axes(Operand x, int first, int second);
// Makes `count` axes that start at `from` start at `to`, as a view.
Tensor move_axes(Operand x, int from, int to, int count = 1);
// Moves `axes` to the end, and makes one axis of them.
Tensor flatten_to_end(const Tensor& x, AxisSet axes);
// 1 where x is the maximum or minimum `extreme`. NaN always is.
Tensor extreme_mask(const Tensor& x, const Tensor& extreme);

// Composite ops compute 16-bit floats in float32 between these two, so that they round once.
Tensor widened(const Tensor& x);
Tensor narrowed(Tensor x, DType dtype);
// An operand that goes with a tensor of that spec, widened. A number is not rounded to 16 bits on the way.
Tensor widened_beside(const TensorSpec& other, Operand& x);

}  // namespace tape::detail
