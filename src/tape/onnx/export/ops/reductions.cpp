// Reductions and scans.
#include "tape/onnx/export/mapping.h"

namespace tape::detail::exporter {
namespace {

Value reduce_as(const OpUse& op, std::string_view type, Value x) {
  return reduce(type, x, op.attributes.dims("axes"), op.attributes.integer("keep_dims") != 0);
}

// ONNX leaves NaN open, and ONNX Runtime mostly drops it.
Value extreme_of(const OpUse& op, std::string_view type) {
  const Value x = op[0];
  const Value extreme = reduce_as(op, type, x.dtype() == DType::boolean ? cast(x, DType::uint8) : x);
  if (!is_float(x.dtype())) return extreme;
  return where(0 < reduce_as(op, "ReduceMax", numeric(is_nan(x))), not_a_number, extreme);
}

// The largest magnitude is divided out, so that the squares neither overflow nor vanish.
Value write_norm(const OpUse& op) {
  const Dims axes = op.attributes.dims("axes");
  if (axes.empty()) return abs(op[0]);
  const Value largest = reduce("ReduceMax", abs(op[0]), axes);
  const Value scale = where((0 < largest) & (largest < infinity), largest, 1);
  return reshape(scale * reduce("ReduceL2", op[0] / scale, axes), op.result.shape);
}

Value write_cumsum(const OpUse& op) {
  return node_of("CumSum", {op[0], filled(op.graph, op[0].rank() - 1, DType::int64)}, op.result.shape);
}

// The other scans have no op. Each round of theirs doubles the reach, in float64 as the kernels do.
Value scanned_form(Value x) { return is_float(x.dtype()) ? cast(x, DType::float64) : x; }

Value delayed(Value x, std::int64_t by, int first) {
  const Dims none(x.rank(), 0);
  Dims before = none;
  before.back() = by;
  return slice(pad(x, before, none, filled(*x.graph, first, x.dtype())), {x.rank() - 1, 0, x.dim(-1)});
}

Value reversed(Value x) { return slice(x, {x.rank() - 1, x.dim(-1) - 1, x.dim(-1), -1}); }

Value running_product(Value x) {
  for (std::int64_t reach = 1; reach < x.dim(-1); reach *= 2) x = x * delayed(x, reach, 1);
  return x;
}

Value recurrence(Value a, Value b) {
  for (std::int64_t reach = 1; reach < a.dim(-1); reach *= 2) {
    b = b + chain(a, delayed(b, reach, 0));
    a = chain(a, delayed(a, reach, 1));
  }
  return b;
}

Value write_cumprod_grad(const OpUse& op) {
  const Value x = scanned_form(op[0]);
  const Value reaching = reversed(recurrence(delayed(reversed(x), 1, 0), reversed(scanned_form(op[1]))));
  return chain(running_product(delayed(x, 1, 1)), reaching);
}

}  // namespace

std::span<const Mapping> reduction_mappings() {
  static constexpr Mapping table[] = {
      {"sum", [](const OpUse& op) { return reduce_as(op, "ReduceSum", op[0]); }},
      {"mean", [](const OpUse& op) { return reduce_as(op, "ReduceMean", op[0]); }},
      {"prod", [](const OpUse& op) { return reduce_as(op, "ReduceProd", op[0]); }},
      {"max", [](const OpUse& op) { return extreme_of(op, "ReduceMax"); }},
      {"min", [](const OpUse& op) { return extreme_of(op, "ReduceMin"); }},
      {"norm", write_norm},
      {"cumsum", write_cumsum},
      {"cumprod", [](const OpUse& op) { return running_product(scanned_form(op[0])); }},
      {"recurrence", [](const OpUse& op) { return recurrence(scanned_form(op[0]), scanned_form(op[1])); }},
      {"cumprod_grad", write_cumprod_grad},
  };
  return table;
}

}  // namespace tape::detail::exporter
