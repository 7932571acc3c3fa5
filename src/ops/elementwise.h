#pragma once

#include "ops/support.h"

namespace tape::detail {

TensorSpec infer_elementwise(ElementOp kernel, Inputs in);

// An op that is one ElementOp. What is left to write is its name, `saves` and `times_partial`.
template <ElementOp kernel>
struct Elementwise {
  static constexpr RuleClass rule_class = RuleClass::elementwise;
  static constexpr InputMask reusable = every_input;

  static TensorSpec infer(Inputs in) { return infer_elementwise(kernel, in); }
  static void compute(Backend& backend, Inputs in, const View& out) {
    backend.elementwise(kernel, in.views(), out);
  }
};

// A whole public call. The operands are the caller's parameters, and are reused if they were rvalues.
Tensor call_elementwise(OpRef op, Operand& x);
Tensor call_elementwise(OpRef op, Operand& a, Operand& b);

}  // namespace tape::detail
