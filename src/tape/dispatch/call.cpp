#include "tape/dispatch/call.h"

#include <algorithm>
#include <cmath>

#include "tape/core/backend.h"
#include "tape/core/fail.h"
#include "tape/core/mapped.h"

namespace tape::detail {

bool all_finite(const Tensor& tensor) {
  if (!tensor.defined() || !is_float(tensor.dtype())) return true;
  const TensorImpl& x = impl_of(all_examples(tensor));
  if (x.size == 0) return true;
  const Tensor extreme = allocate(x.with(Shape{}));
  return std::ranges::all_of(std::array{Reduction::maximum, Reduction::minimum}, [&](Reduction reduction) {
    backend_for(x.device).reduce(reduction, x, AxisSet(Axes::all(), x.shape), impl_of(extreme));
    return std::isfinite(extreme.item<double>());
  });
}

Call::Call(const char* op, const Operands& operands)
    : Call(op, Access::tensors(operands), Access::where(operands)) {}

Call::Call(const char* op, std::span<const Tensor> inputs, Location where) : Call(op, where) {
  audited_ = audits() && std::ranges::all_of(inputs, all_finite);
}

bool Call::finite(const Operand& x) {
  return Access::is_number(x) ? std::isfinite(Access::number(x).real) : all_finite(Access::tensor(x));
}

void Call::audit(const Tensor& output) {
  if (!all_finite(output))
    fail<NumericsError>("finite inputs gave NaN or inf, in a result of shape {}", output.shape());
}

void match_numbers(std::initializer_list<Operand*> operands) {
  const auto* first = std::ranges::find_if(operands, [](const Operand* x) { return !Access::is_number(*x); });
  if (first == operands.end()) return;
  const TensorSpec& spec = spec_of(Access::tensor(**first));
  for (Operand* x : operands) tensor_or(*x, spec.dtype, spec.device);
}

const Tensor& tensor_or(Operand& x, DType dtype, Device device) {
  if (Access::is_number(x)) Access::set_tensor(x, scalar(Access::number(x), dtype, device));
  return Access::tensor(x);
}

Device device_among(std::initializer_list<const Operand*> operands) {
  for (const Operand* x : operands) {
    if (!Access::is_number(*x)) return Access::tensor(*x).device();
  }
  return default_device();
}

}  // namespace tape::detail
