#include "ops/elementwise.h"

namespace tape::detail {
namespace {

bool is_wide_number(const TensorSpec& x) { return x.dtype == DType::float32 && x.rank() == 0; }

DType common_dtype(ElementOp kernel, Inputs in, std::size_t first) {
  DType dtype = in[first].dtype;
  for (std::size_t i = first; i < in.size(); ++i) dtype = is_half(in[i].dtype) ? in[i].dtype : dtype;
  for (std::size_t i = first; i < in.size(); ++i) {
    if (in[i].dtype == dtype || (is_half(dtype) && is_wide_number(in[i]) && is_arithmetic(kernel))) continue;
    for (std::size_t other = first; other < in.size(); ++other) require_same_dtype(in[first], in[other]);
  }
  return dtype;
}

void give_number_a_dtype(ElementOp kernel, Operand& number, const Operand& other) {
  if (Access::is_number(other)) return;
  const TensorSpec& spec = spec_of(Access::tensor(other));
  tensor_or(number, is_arithmetic(kernel) ? compute_dtype(spec.dtype) : spec.dtype, spec.device);
}

[[gnu::always_inline]] inline Tensor call_binary(OpRef op, Operand& a, Operand& b, bool in_rule) {
  const Call call(op.type->name, a, b);
  if (Access::is_number(a)) {
    give_number_a_dtype(*op.type->element_op, a, b);
  } else if (Access::is_number(b)) {
    give_number_a_dtype(*op.type->element_op, b, a);
  } else if (!in_rule) {
    require_same_dtype(spec_of(Access::tensor(a)), spec_of(Access::tensor(b)));
  }
  return call.result(apply(op, std::move(a), std::move(b)));
}

}  // namespace

TensorSpec infer_elementwise(ElementOp kernel, Inputs in) {
  const std::size_t first = traits_of(kernel).kind == ElementTraits::Kind::selects ? 1 : 0;
  TensorSpec spec = in[first];
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (i == first) continue;
    if (i > first && in[i].dtype != spec.dtype) spec.dtype = common_dtype(kernel, in, first);
    if (in[i].shape != spec.shape)
      spec.shape =
          i < first ? broadcast_shapes(in[i].shape, spec.shape) : broadcast_shapes(spec.shape, in[i].shape);
  }
  if (!is_float(spec.dtype)) {
    if (!takes_integers(kernel)) require_float(spec.dtype);
    if (traits_of(kernel).takes == ElementTraits::Takes::numbers) require_number(spec.dtype);
  }
  if (first == 1) require_boolean(in[0].dtype);
  if (is_comparison(kernel)) spec.dtype = DType::boolean;
  return spec;
}

TensorList batch_elementwise(Batch& batch) {
  const TensorSpec& output = batch.output_spec();
  // A kernel takes only one float32 beside 16-bit floats, and not one for each example.
  bool widens = false;
  for (std::size_t i = 0; i < batch.input_count(); ++i) {
    widens = widens || (is_half(output.dtype) && batch.is_mapped(i) && is_wide_number(batch.input_spec(i)));
    batch.raise_rank(i, output.rank());
  }
  if (!widens) return batch.run_same_op();
  for (std::size_t i = 0; i < batch.input_count(); ++i) batch.replace(i, widened(batch[i]));
  return listed(narrowed(std::move(batch.run_same_op()[0]), output.dtype));
}

Tensor call_elementwise(OpRef op, Operand& x) {
  const Call call(op.type->name, x);
  return call.result(apply(op, std::move(x)));
}

[[gnu::flatten]] Tensor call_elementwise(OpRef op, Operand& a, Operand& b) {
  return call_binary(op, a, b, false);
}
Tensor call_in_rule(OpRef op, Operand& a, Operand& b) { return call_binary(op, a, b, true); }

}  // namespace tape::detail
