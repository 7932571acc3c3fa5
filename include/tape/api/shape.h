#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <utility>
#include <vector>

#include "tape/detail/arguments.h"

namespace tape {

namespace detail {
inline constexpr std::size_t max_rank = 16;
[[noreturn]] void fail_rank(std::size_t rank);
[[noreturn]] void fail_axis(std::int64_t axis, std::size_t rank);
}  // namespace detail

/// The extents of a tensor, at most 16.
class Shape {
 public:
  /// A scalar's.
  Shape() = default;
  Shape(std::initializer_list<detail::Integer> extents) : Shape(detail::Integers(extents).values) {}
  template <detail::IntegerType I>
  Shape(const std::vector<I>& extents) : Shape(detail::Integers(extents).values) {}
  Shape(detail::Dims extents) : extents_(std::move(extents)) {
    if (size() > detail::max_rank) detail::fail_rank(size());
  }

  /// The rank.
  std::size_t size() const { return extents_.size(); }
  /// One extent; -1 is the last.
  std::int64_t operator[](detail::Integer axis) const {
    const std::size_t position = static_cast<std::size_t>(axis) + (axis < 0 ? size() : 0);
    if (position >= size()) detail::fail_axis(axis, size());
    return extents_[position];
  }
  const std::int64_t* begin() const { return extents_.begin(); }
  const std::int64_t* end() const { return extents_.end(); }
  bool operator==(const Shape&) const = default;

 private:
  detail::Dims extents_;
};

std::ostream& operator<<(std::ostream& out, const Shape& shape);  ///< [2, 3]

/// One axis, a list of them, or all. Negative axes count from the end, and `{}` is no axes.
class Axes {
 public:
  Axes() = default;
  template <detail::IntegerType I>
  Axes(I axis) : axes_{detail::Integer(axis)} {}
  Axes(std::initializer_list<detail::Integer> axes) : axes_(detail::Integers(axes).values) {}
  template <detail::IntegerType I>
  Axes(const std::vector<I>& axes) : axes_(detail::Integers(axes).values) {}
  Axes(detail::Dims axes) : axes_(std::move(axes)) {}
  static Axes all() {
    Axes axes;
    axes.all_ = true;
    return axes;
  }

 private:
  friend struct detail::Access;
  detail::Dims axes_;
  bool all_ = false;
};

}  // namespace tape
