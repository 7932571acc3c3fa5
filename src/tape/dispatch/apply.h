// The one path of every op: infer, let the observers secure what they need, reuse or allocate, compute, tag.
#pragma once

#include <array>
#include <span>

#include "tape/core/mapped.h"
#include "tape/dispatch/op.h"

namespace tape::detail {

TensorList apply_several(OpRef op, const Inputs& inputs);
// The short way for an op with one output, which apply_several() also takes.
Tensor apply_op(OpRef op, const Inputs& inputs);
// For an op whose outputs a user's function has made. They must be new tensors with no other handle. Rules
// call observe_call(), which knows of vmap.
void observe_op(OpRef op, const Inputs& inputs, std::span<const Tensor> outputs, const MapLevel* only_inside);

void make_default_scalar(Operand& number);
// The operand's tensor. A number that has no dtype yet becomes float32.
inline const Tensor& tensor_of(Operand& x) {
  if (Access::is_number(x)) make_default_scalar(x);
  return Access::tensor(x);
}
// NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): used within the caller's expression
inline const Tensor& tensor_of(const Tensor& x) { return x; }

inline Tensor* donor_of(const Tensor& /*x*/) { return nullptr; }
inline Tensor* donor_of(const Operand& /*x*/) { return nullptr; }
inline Tensor* donor_of(Tensor&& x) { return &x; }
inline Tensor* donor_of(Operand&& x) { return Access::donor(x); }

// Takes Tensors and Operands. Those passed as rvalues may be reused.
template <class... Arguments>
Tensor apply(OpRef op, Arguments&&... arguments) {
  const std::array<const View*, sizeof...(Arguments)> views = {&impl_of(tensor_of(arguments))...};
  const std::array<Tensor*, sizeof...(Arguments)> donors = {donor_of(std::forward<Arguments>(arguments))...};
  return apply_op(op, {views, donors.data()});
}

}  // namespace tape::detail
