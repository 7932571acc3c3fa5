#pragma once

#include <cstddef>
#include <initializer_list>

#include "tape/api/tensor.h"
#include "tape/api/variable.h"

namespace tape {

/// What every op takes: a Tensor, a Variable or a C++ number. It refers to its argument, so it is for
/// parameters only. It knows the caller's file and line, and whether the argument was an rvalue, whose buffer
/// the op may reuse. Passing on a named Operand never allows reuse.
class Operand {
 public:
  Operand(const Tensor& tensor, detail::Location where = detail::Location::here())
      : borrowed_(&tensor), where_(where) {}
  Operand(Tensor&& tensor, detail::Location where = detail::Location::here())
      : borrowed_(&tensor), donor_(&tensor), where_(where) {}
  Operand(const Variable& variable, detail::Location where = detail::Location::here())
      : owned_(variable.value()), where_(where) {}
  template <detail::Arithmetic T>
  Operand(T number, detail::Location where = detail::Location::here()) : number_(number), where_(where) {}

  Operand(const Operand& other)
      : borrowed_(other.borrowed_), owned_(other.owned_), number_(other.number_), where_(other.where_) {}
  Operand(Operand&&) noexcept = default;
  Operand& operator=(const Operand&) = delete;
  ~Operand() = default;

 private:
  friend struct detail::Access;
  const Tensor* borrowed_ = nullptr;
  Tensor* donor_ = nullptr;
  Tensor owned_;  // a variable's snapshot, or the number once it has a dtype
  detail::Number number_;
  detail::Location where_;
};

/// What an op with any number of inputs takes: a braced list, Tensors or Variables. For parameters only.
class Operands {
 public:
  Operands(std::initializer_list<Tensor> tensors, detail::Location where = detail::Location::here())
      : listed_(tensors), where_(where) {}
  Operands(const Tensors& tensors, detail::Location where = detail::Location::here())
      : borrowed_(&tensors), where_(where) {}
  Operands(const Variables& variables, detail::Location where = detail::Location::here()) : where_(where) {
    for (const Variable& variable : variables) snapshots_.push_back(variable.value());
  }

 private:
  friend struct detail::Access;
  std::initializer_list<Tensor> listed_;
  const Tensors* borrowed_ = nullptr;
  detail::SmallVector<Tensor, 1> snapshots_;
  detail::Location where_;
};

}  // namespace tape
