// New tensors. They go to default_device(), or to the device of the operand where there is one.
#pragma once

#include <cstddef>
#include <iterator>
#include <span>
#include <type_traits>

#include "tape/api/operand.h"
#include "tape/detail/element_types.h"

namespace tape {

namespace detail {
Tensor from_nested(const Nested& values, DType dtype);
Tensor from_elements(const void* elements, std::size_t count, DType dtype, const Shape& shape);
HostElements zeroed_host_elements(const Shape& shape, DType dtype, Location where);
}  // namespace detail

/// A number or nested braced lists: `tensor<int>({{0}, {1}})` has shape [2, 1].
template <detail::ElementType T = float>
Tensor tensor(const detail::Nested& values) {
  return detail::from_nested(values, detail::dtype_of<T>());
}

/// Copies a contiguous range in row-major order. The dtype is that of its elements.
template <class Range>
Tensor from_span(const Range& contiguous, const Shape& shape) {
  using Element = std::remove_cvref_t<decltype(*std::data(contiguous))>;
  static_assert(detail::ElementType<Element>,
                "the elements must be bool, uint8, int32, int64, float or double");
  return detail::from_elements(std::data(contiguous), std::size(contiguous), detail::dtype_of<Element>(),
                               shape);
}

/// A tensor whose elements `fill(std::span<T>)` writes in place, in row-major order. They start as zeros.
template <detail::ElementType T, class Fill>
Tensor generate(const Shape& shape, Fill fill, detail::Location where = detail::Location::here()) {
  const detail::HostElements made = detail::zeroed_host_elements(shape, detail::dtype_of<T>(), where);
  fill(std::span<T>(static_cast<T*>(made.first), made.count));
  return made.keeper.to(default_device());
}

Tensor zeros(const Shape& shape, DType dtype = DType::float32);
Tensor ones(const Shape& shape, DType dtype = DType::float32);
Tensor full(const Shape& shape, detail::Number value, DType dtype = DType::float32);
Tensor zeros_like(Operand x);
Tensor ones_like(Operand x);
Tensor eye(detail::Integer n, DType dtype = DType::float32);
/// start, start + step, ... up to but not including stop.
Tensor arange(detail::Integer start, detail::Integer stop, detail::Integer step = 1,
              DType dtype = DType::int64);
/// `count` evenly spaced values, both ends included.
Tensor linspace(double first, double last, detail::Integer count, DType dtype = DType::float32);
/// Adds a last axis of `depth`, with a 1 at each index.
Tensor one_hot(Operand indices, detail::Integer depth, DType dtype = DType::float32);

}  // namespace tape
