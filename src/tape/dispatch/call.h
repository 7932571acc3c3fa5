// The start of every public op: who is calling, and what its numbers mean.
#pragma once

#include <initializer_list>

#include "tape/core/tensor_impl.h"

namespace tape::detail {

bool all_finite(const Tensor& tensor);

// Names the public call in progress. Only the outermost counts, so errors, tape entries and CheckNumerics
// speak of the op and the line that the user wrote, also inside a composite op.
class Call : Pinned {
 public:
  explicit Call(const char* op, Location where = {})
      : site_{op, where}, outermost_(this_thread.call == nullptr) {
    if (outermost_) this_thread.call = &site_;
  }
  template <std::same_as<Operand>... Rest>
  Call(const char* op, const Operand& first, const Rest&... rest) : Call(op, Access::where(first)) {
    audited_ = audits() && finite(first) && (finite(rest) && ...);
  }
  Call(const char* op, const Operands& operands);
  Call(const char* op, std::span<const Tensor> inputs, Location where);
  ~Call() {
    if (outermost_) this_thread.call = nullptr;
  }

  bool is_outermost() const { return outermost_; }
  // An op that does arithmetic returns through this, for CheckNumerics.
  Tensor result(Tensor output) const {
    if (audited_) audit(output);
    return output;
  }

 private:
  bool audits() const { return outermost_ && this_thread.numerics_checks > 0; }
  static bool finite(const Operand& x);
  static void audit(const Tensor& output);

  CallSite site_;
  bool outermost_;
  bool audited_ = false;
};

// Hands control to a user's function, whose own ops are then the outermost calls.
class UserCode : Pinned {
 private:
  ScopedValue<const CallSite*> call_{this_thread.call, nullptr};
  ScopedValue<bool> in_rule_{this_thread.in_rule, false};
};

// Gives the numbers among these operands the dtype and device of the first tensor among them.
void match_numbers(std::initializer_list<Operand*> operands);
// The operand's tensor. A number takes `dtype`, on `device`.
const Tensor& tensor_or(Operand& x, DType dtype, Device device);
// The device of the first tensor among the operands, or the default one.
Device device_among(std::initializer_list<const Operand*> operands);

}  // namespace tape::detail
