// Parts of matrices, and the products and working memory that factorisations are written with.
#pragma once

#include <span>

#include "kernels/cpu/matmul.h"
#include "kernels/cpu/parallel.h"
#include "tape/core/fail.h"

namespace tape::detail::cpu {

template <class T>
struct Submatrix {
  T& operator()(std::int64_t i, std::int64_t j) const { return data[i * down + j * across]; }
  Submatrix part(std::int64_t i, std::int64_t j, std::int64_t height, std::int64_t width) const {
    return {data + i * down + j * across, height, width, down, across};
  }
  Submatrix from(std::int64_t i, std::int64_t j) const { return part(i, j, rows - i, columns - j); }
  Submatrix first(std::int64_t height, std::int64_t width) const { return part(0, 0, height, width); }
  Submatrix row(std::int64_t i) const { return part(i, 0, 1, columns); }
  Submatrix transposed() const { return {data, columns, rows, across, down}; }

  T* data;
  std::int64_t rows, columns, down, across = 1;
};

// Calls body(i, j) for every element, in tiles, which suit an operand and its transpose alike.
template <class Body>
void each_element(std::int64_t rows, std::int64_t columns, const Body& body) {
  constexpr std::int64_t side = 32;
  for (std::int64_t top = 0; top < rows; top += side) {
    for (std::int64_t left = 0; left < columns; left += side) {
      for (std::int64_t i = top; i < std::min(top + side, rows); ++i) {
        for (std::int64_t j = left; j < std::min(left + side, columns); ++j) body(i, j);
      }
    }
  }
}

template <class T>
void fill_matrix(const Submatrix<T>& x, std::type_identity_t<T> value) {
  for (std::int64_t i = 0; i < x.rows; ++i) {
    for (std::int64_t j = 0; j < x.columns; ++j) x(i, j) = value;
  }
}

template <class From, class To>
void copy_matrix(const Submatrix<From>& from, const Submatrix<To>& to) {
  each_element(to.rows, to.columns,
               [=](std::int64_t i, std::int64_t j) { to(i, j) = static_cast<To>(from(i, j)); });
}

// For rows without gaps.
template <class T>
void swap_rows(const Submatrix<T>& x, std::int64_t i, std::int64_t j) {
  if (i != j) std::swap_ranges(&x(i, 0), &x(i, 0) + x.columns, &x(j, 0));
}

// One thread's working memory. It is passed by value, so what a function takes is free again on its return.
class Workbench {
 public:
  Workbench(std::span<std::byte> blocks, std::span<std::byte> for_products)
      : blocks_(blocks), for_products_(for_products) {}

  template <class T = double>
  Submatrix<T> take(std::int64_t rows, std::int64_t columns) {
    static_assert(sizeof(T) % sizeof(double) == 0);
    const std::size_t bytes = rows * columns * sizeof(T);
    if (bytes > blocks_.size()) fail<OutOfMemory>("a factorisation has outgrown its working memory");
    T* const data = reinterpret_cast<T*>(blocks_.data());
    blocks_ = blocks_.subspan(bytes);
    return {data, rows, columns, columns};
  }
  // For one of the threads that share out a step.
  Workbench share(std::int64_t part, std::int64_t parts) const {
    constexpr std::size_t alignment = 64;
    const std::size_t bytes = for_products_.size() / parts / alignment * alignment;
    return {{}, for_products_.subspan(part * bytes, bytes)};
  }

  // The factors have a step of 1 along an axis, and `out` along its rows.
  template <class T>
  void multiply(const Submatrix<T>& a, const Submatrix<T>& b, const Submatrix<T>& out) const {
    product<false>(a, b, out);
  }
  template <class T>
  void subtract_product(const Submatrix<T>& a, const Submatrix<T>& b, const Submatrix<T>& out) const {
    if (a.columns > 0) product<true>(a, b, out);
  }

 private:
  template <bool subtracts, class T>
  void product(const Submatrix<T>& a, const Submatrix<T>& b, const Submatrix<T>& out) const {
    if (out.rows * out.columns * a.columns > thresholds.most_inline_multiplications) {
      return gemm({.dtype = sizeof(T) == 4 ? DType::float32 : DType::float64,
                   .m = out.rows,
                   .n = out.columns,
                   .k = a.columns,
                   .a = operand(a),
                   .b = operand(b),
                   .out = reinterpret_cast<std::byte*>(out.data),
                   .out_leading = out.down,
                   .joining = subtracts ? Joining::subtracts : Joining::replaces},
                  for_products_);
    }
    for (std::int64_t i = 0; i < out.rows; ++i) {
      for (std::int64_t j = 0; j < out.columns; ++j) {
        T sum = 0;
        for (std::int64_t k = 0; k < a.columns; ++k) sum += a(i, k) * b(k, j);
        out(i, j) = subtracts ? out(i, j) - sum : sum;
      }
    }
  }
  template <class T>
  static MatrixOperand operand(const Submatrix<T>& x) {
    return {reinterpret_cast<const std::byte*>(x.data), x.across == 1 ? x.down : x.across, x.across != 1};
  }

  std::span<std::byte> blocks_, for_products_;
};

}  // namespace tape::detail::cpu
