// Ways to run the rows of the op table, and to compare what they give.
#pragma once

#include <algorithm>
#include <map>

#include "ops/layouts.h"
#include "ops/op_table.h"

namespace tape::testing {

inline void for_each_row(const std::function<void(const OpCase&)>& check) {
  const DeviceScope scope(device_under_test());
  for (const OpCase& row : op_table()) {
    INFO(row.call.declared << " on " << default_device() << " (" << row.call.location);
    CHECK_NOTHROW(check(row));
  }
}

inline bool is_floating(DType dtype) { return std::ranges::count(float_dtypes, dtype) > 0; }
inline bool is_data(const Tensor& x) { return x.dtype() == DType::float64; }

inline bool takes(const OpCase& row, DType dtype) {
  if (row.takes == Takes::anything) return true;
  if (row.takes == Takes::floats) return is_floating(dtype);
  if (row.takes == Takes::wide_floats) return dtype == DType::float32 || dtype == DType::float64;
  return (row.takes == Takes::booleans) == (dtype == DType::boolean);
}

inline DType usual_dtype(const OpCase& row) {
  return row.takes == Takes::booleans ? DType::boolean : DType::float64;
}

inline bool differentiable(const OpCase& row) {
  return std::ranges::any_of(row.inputs, is_data) && std::ranges::any_of(row.expected, is_data);
}

inline Tensors each(Tensors tensors, const Function& change) {
  for (Tensor& x : tensors) x = change(x);
  return tensors;
}

// The row's inputs, with the values that `dtype` can hold, stored as `stored`.
inline Tensors inputs_in(const OpCase& row, DType dtype, DType stored) {
  return each(row.inputs, [&](const Tensor& x) { return is_data(x) ? cast(cast(x, dtype), stored) : x; });
}
inline Tensors inputs_in(const OpCase& row, DType dtype) { return inputs_in(row, dtype, dtype); }

inline Tensors floats_among(Tensors tensors) {
  std::erase_if(tensors, [](const Tensor& x) { return !is_floating(x.dtype()); });
  return tensors;
}

// Weights that every float dtype holds exactly.
inline Tensors weights_like(const Tensors& tensors) {
  Rng rng(7);
  return each(tensors, [&](const Tensor& x) {
    return cast(rng.integers(x.shape(), 1, 16), x.dtype()).to(x.device()) / 8;
  });
}

// The op gets `prepare` of each input, so that the tape sees how it is laid out or given away.
inline Tensors gradients(const OpCase& row, const Tensors& inputs, DType dtype,
                         const Function& prepare = fresh_copy) {
  const Tensors sources = each(inputs, [](const Tensor& x) { return stop_gradient(x); });
  GradientTape tape;
  tape.watch(floats_among(sources));
  const Tensors results = floats_among(row.call.run({each(sources, prepare), dtype}));
  return tape.gradient(results, floats_among(sources), {weights_like(results), Unconnected::zero});
}

inline Tensors tangents(const OpCase& row, const Tensors& inputs, DType dtype) {
  const Tensors primals = each(inputs, fresh_copy);
  const Tensors floats = floats_among(primals);
  const Tensors directions = weights_like(floats);
  ForwardAccumulator accumulator(floats[0], directions[0]);
  for (std::size_t i = 1; i < floats.size(); ++i) accumulator.watch(floats[i], directions[i]);
  return each(floats_among(row.call.run({each(primals, fresh_copy), dtype})),
              [&](const Tensor& y) { return accumulator.jvp(y, Unconnected::zero); });
}

// With no tolerance, the bits must be equal.
inline Verdict all_same(const Tensors& actual, const Tensors& expected, double tolerance = 0) {
  if (actual.size() != expected.size()) return {"the counts of tensors differ"};
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (const Verdict verdict =
            tolerance == 0 ? same_bits(actual[i], expected[i]) : same(actual[i], expected[i], tolerance);
        !verdict)
      return {"tensor " + std::to_string(i) + ": " + verdict.complaint};
  }
  return {};
}

inline Tensors floats_as(const Tensors& tensors, DType dtype) {
  return each(tensors, [&](const Tensor& x) {
    if (!is_floating(x.dtype())) return x;
    return cast(dtype == DType::uint8 ? x - 256 * floor(x / 256) : x, dtype);
  });
}

inline double rounding_of(DType dtype) {
  return std::map<DType, double>{{DType::float16, 2e-3},
                                 {DType::bfloat16, 1.6e-2},
                                 {DType::float32, 2e-6},
                                 {DType::float64, 1e-14}}[dtype];
}

// A small derivative may be the difference of larger terms. Those of 16-bit floats are mostly float32.
inline double derivative_rounding_of(DType dtype) {
  return rounding_of(dtype) * (dtype >= DType::float32 ? 5 : 1);
}

}  // namespace tape::testing
