#pragma once

#include "ops/support.h"

namespace tape::detail {

TensorSpec infer_elementwise(ElementOp kernel, Inputs in);
TensorList batch_elementwise(Batch& batch);

// An op that is one ElementOp. What is left to write is `saves` and `times_partial`.
template <ElementOp kernel>
struct Elementwise {
  static constexpr const char* name = traits_of(kernel).name;
  static constexpr RuleClass rule_class = RuleClass::elementwise;
  static constexpr InputMask reusable = every_input;
  static constexpr auto element_op = keeps_type(kernel) ? std::optional(kernel) : std::nullopt;

  static Structure structure() { return {.kind = OpKind::map, .element = kernel}; }
  static TensorSpec infer(Inputs in) { return infer_elementwise(kernel, in); }
  static void compute(Backend& backend, Inputs in, const View& out) {
    backend.elementwise(kernel, in.views(), out);
  }
  static constexpr auto batch = batch_elementwise;
};

// Flat between its steps, so the derivative is 0.
template <ElementOp kernel>
struct Stepped : Elementwise<kernel> {
  static Tensor times_partial(std::size_t /*input*/, const Tensor& /*g*/, const SavedValues& /*v*/) {
    return {};
  }
};

// Runs rule(g, saved...) in float32 if the values have 16 bits, so that no step overflows or rounds early.
template <class Rule, class... Saved>
Tensor in_compute_dtype(Rule rule, Tensor g, const Saved&... saved) {
  const DType dtype = g.dtype();
  if (!is_half(dtype)) return rule(std::move(g), saved...);
  return narrowed(rule(widened(g), widened(saved)...), dtype);
}

// A whole public call. The operands are the caller's parameters, and are reused if they were rvalues.
Tensor call_elementwise(OpRef op, Operand& x);
Tensor call_elementwise(OpRef op, Operand& a, Operand& b);
// The same for a rule, whose saved value may be a number that is kept in float32 beside 16-bit floats.
Tensor call_in_rule(OpRef op, Operand& a, Operand& b);

}  // namespace tape::detail
