#pragma once

#include "ops/support.h"

namespace tape::detail {

// The attributes of an op that reduces axes.
struct ReducedAxes {
  AxisSet axes;
  bool keep_dims;

  void attributes(AttributeList& list) const { list("axes", axes)("keep_dims", keep_dims); }
  TensorSpec reduced(const TensorSpec& x) const { return x.with(reduced_shape(x.shape, axes, keep_dims)); }
  // A result, or its gradient, shaped to broadcast against the input.
  Tensor aligned(Tensor y, const Shape& input) const {
    return keep_dims ? std::move(y) : reshape(std::move(y), reduced_shape(input, axes, true));
  }
};

template <std::derived_from<ReducedAxes> Op>
Tensor batch_reduction(Op op, Batch& x) {
  op.axes.shift_by_one();
  return x.run(op);
}

// The axes of `full` along which `shape` is repeated.
AxisSet broadcast_axes(const Shape& shape, const Shape& full);

// The gradient of x, from that of its running product along the last axis. Both are float32 or float64.
Tensor cumprod_gradient(const Tensor& x, const Tensor& gradient);

}  // namespace tape::detail
