#pragma once

#include <span>
#include <utility>

#include "tape/api/operand.h"
#include "tape/api/random.h"

namespace tape::detail {

// The private parts of the public classes, for the library's own use.
struct Access {
  static TensorImpl* impl(const Tensor& tensor) { return tensor.impl_; }
  static Tensor adopt(TensorImpl* impl) {
    Tensor tensor;
    tensor.impl_ = impl;
    return tensor;
  }

  static int cuda_index(Device device) { return device.cuda_index_; }
  static bool is_all(const Axes& axes) { return axes.all_; }
  static const Dims& listed(const Axes& axes) { return axes.axes_; }
  static const Variable& position(const Rng& rng) { return rng.position_; }
  static Variable variable(std::shared_ptr<VariableCell> cell) { return {std::move(cell), Access{}}; }
  static VariableCell& cell(const Variable& variable) { return *variable.cell_; }
  static const std::shared_ptr<VariableCell>& shared_cell(const Variable& variable) { return variable.cell_; }

  static bool is_number(const Operand& x) { return x.borrowed_ == nullptr && !x.owned_.defined(); }
  static const Number& number(const Operand& x) { return x.number_; }
  static const Tensor& tensor(const Operand& x) { return x.borrowed_ != nullptr ? *x.borrowed_ : x.owned_; }
  static Tensor* donor(const Operand& x) { return x.donor_; }
  static void set_tensor(Operand& x, Tensor tensor) { x.owned_ = std::move(tensor); }
  static Location where(const Operand& x) { return x.where_; }

  static std::span<const Tensor> tensors(const Operands& list) {
    if (list.borrowed_ != nullptr) return *list.borrowed_;
    if (!list.snapshots_.empty()) return {list.snapshots_.begin(), list.snapshots_.end()};
    return {list.listed_.begin(), list.listed_.end()};
  }
  static Location where(const Operands& list) { return list.where_; }

  // Templates, so that this layer need not include the classes of the layers above it.
  template <class Tape>
  static auto& recorder(const Tape& tape) {
    return *tape.recorder_;
  }
  template <class Handle>
  static auto& core(const Handle& handle) {
    return *handle.core_;
  }
  template <class Sizes>
  static const Dims& sizes(const Sizes& of_window) {
    return of_window.sizes_;
  }
};

}  // namespace tape::detail
