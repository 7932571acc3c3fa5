#include <tape/eigen.h>

#include "support/checks.h"

TEST_CASE("from_eigen copies any storage order") {
  const Eigen::MatrixXf by_columns{{1, 2, 3}, {4, 5, 6}};
  const Eigen::Matrix<float, 2, 3, Eigen::RowMajor> by_rows = by_columns;
  const Tensor expected = tensor({{1, 2, 3}, {4, 5, 6}});
  CHECK(same(from_eigen(by_columns), expected));
  CHECK(same(from_eigen(by_rows), expected));
  CHECK(same(from_eigen(by_columns.transpose()), transpose(expected)));
  CHECK(same(from_eigen(by_rows.rightCols(2)), tensor({{2, 3}, {5, 6}})));
  CHECK(same(from_eigen(by_columns.row(1)), tensor({{4, 5, 6}})));
  CHECK(same(from_eigen(Eigen::Vector2d(1, 2)), tensor<double>({{1}, {2}})));
  CHECK(from_eigen(Eigen::MatrixXi(0, 3)).shape() == Shape{0, 3});
}

TEST_CASE("from_eigen evaluates expressions, and keeps no link to them") {
  Eigen::Matrix2i matrix{{1, 2}, {3, 4}};
  const Tensor product = from_eigen(matrix * matrix);
  const Tensor mask = from_eigen(matrix.array() > 2);
  matrix.setZero();
  CHECK(same(product, tensor<int>({{7, 10}, {15, 22}})));
  CHECK(same(mask, tensor<bool>({{false, false}, {true, true}})));
}

TEST_CASE("to_eigen converts, and makes a vector a column") {
  const Tensor x = tensor({{1, 2, 3}, {4, 5, 6}});
  CHECK(same(from_eigen(to_eigen<double>(transpose(x))), tensor<double>({{1, 4}, {2, 5}, {3, 6}})));
  CHECK(same(from_eigen(to_eigen<int>(x[1])), tensor<int>({{4}, {5}, {6}})));
  CHECK(same(from_eigen(to_eigen<bool>(sum(x))), tensor<bool>({{true}})));
  CHECK(to_eigen<float>(zeros({4, 0})).rows() == 4);
  CHECK(throws<InvalidArgument>([] { return to_eigen<float>(zeros({2, 3, 4})); }, {"to_eigen", "[2, 3, 4]"}));
  CHECK(throws<InvalidArgument>([] { return to_eigen<float>(Tensor()); }, {"undefined"}));
}
