#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tape/api/tensor.h"

namespace tape {

namespace detail {
class VariableCell;
}

struct VariableOptions {
  std::string name{};
  bool trainable = true;
};

/// A mutable cell that holds a tensor. Copies share the cell; `Variable(w.value())` makes a new one.
/// A read is a snapshot, and assignments are not recorded. They keep the shape and dtype: the argument is a
/// number, or a tensor of exactly that shape.
class Variable {
 public:
  explicit Variable(Tensor initial_value, VariableOptions options = {});
  // No moves, so that a Variable is never empty.
  Variable(const Variable&) = default;
  Variable& operator=(const Variable&) = default;
  ~Variable() = default;

  /// Reads the variable. A tape that is recording watches it, if it is trainable.
  Tensor value() const;
  operator Tensor() const { return value(); }

  /// Index value().
  template <class... More>
  Tensor operator()(const detail::Index& first, const More&... more) const {
    return value()(first, more...);
  }
  Tensor operator[](detail::RowIndex row) const { return value()[row]; }

  const Shape& shape() const;
  DType dtype() const;
  Device device() const;
  const std::string& name() const;
  bool trainable() const;
  void set_trainable(bool trainable);
  /// Whether the two share one cell.
  bool is(const Variable& other) const { return cell_ == other.cell_; }

  void assign(Operand value);
  void assign_add(Operand delta);
  void assign_sub(Operand delta);
  /// As the ops of the same names, on the variable's rows.
  void scatter_add(Operand rows, Operand updates);
  void scatter_update(Operand rows, Operand updates);

 private:
  friend struct detail::Access;
  Variable(std::shared_ptr<detail::VariableCell> cell, const detail::Access& /*key*/)
      : cell_(std::move(cell)) {}

  std::shared_ptr<detail::VariableCell> cell_;
};

using Variables = std::vector<Variable>;

}  // namespace tape
