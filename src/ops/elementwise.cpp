#include "ops/elementwise.h"

#include "tape/core/element_functions.h"

namespace tape::detail {

TensorSpec infer_elementwise(ElementOp kernel, Inputs in) {
  const std::size_t first = kernel == ElementOp::where ? 1 : 0;
  TensorSpec spec = in[first];
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (i == first) continue;
    if (i > first) require_same_dtype(spec, in[i]);
    if (in[i].shape != spec.shape)
      spec.shape =
          i < first ? broadcast_shapes(in[i].shape, spec.shape) : broadcast_shapes(spec.shape, in[i].shape);
  }
  if (!is_float(spec.dtype)) {
    if (!takes_integers(kernel)) require_float(spec.dtype);
    if (kernel < ElementOp::maximum) require_number(spec.dtype);
  }
  if (first == 1) require_boolean(in[0].dtype);
  if (is_comparison(kernel)) spec.dtype = DType::boolean;
  return spec;
}

Tensor call_elementwise(OpRef op, Operand& x) {
  const Call call(op.type->name, x);
  return call.result(apply(op, std::move(x)));
}

Tensor call_elementwise(OpRef op, Operand& a, Operand& b) {
  const Call call(op.type->name, a, b);
  if (Access::is_number(a) || Access::is_number(b)) match_numbers({&a, &b});
  return call.result(apply(op, std::move(a), std::move(b)));
}

}  // namespace tape::detail
