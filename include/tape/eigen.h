// Copies between tensors and Eigen's matrices. It uses the application's own Eigen, with its own flags.
#pragma once

#include <Eigen/Core>
#include <sstream>
#include <vector>

#include "tape/tape.h"

namespace tape {

/// Copies a matrix, an array or an expression in any storage order. The shape is [rows, columns].
template <class Derived>
Tensor from_eigen(const Eigen::DenseBase<Derived>& values) {
  using T = typename Derived::Scalar;
  static_assert(detail::ElementType<T>, "the elements must be bool, uint8, int32, int64, float or double");
  const Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> dense = values.derived().matrix();
  return from_span(dense, {dense.rows(), dense.cols()});
}

/// Copies a tensor of rank 2 or less, converted to T. A vector is a column.
template <detail::Arithmetic T>
Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic> to_eigen(const Tensor& x) {
  if (x.rank() > 2) {
    std::ostringstream message;
    message << "to_eigen: the rank must be 2 or less, but the shape is " << x.shape();
    throw InvalidArgument(message.str());
  }
  const std::vector<T> values = x.to_vector<T>();
  Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic> matrix;
  matrix.resize(x.rank() > 0 ? x.dim(0) : 1, x.rank() > 1 ? x.dim(1) : 1);
  auto value = values.begin();
  for (Eigen::Index row = 0; value != values.end(); ++row) {
    for (Eigen::Index column = 0; column < matrix.cols(); ++column) matrix(row, column) = *value++;
  }
  return matrix;
}

}  // namespace tape
