// What goes between the parentheses of x(...) and x.at(...).
#pragma once

#include <cstdint>
#include <optional>

#include "tape/detail/arguments.h"

namespace tape {

namespace detail {

// One end of a Range: an integer, or nothing.
struct RangeEnd {
  RangeEnd() = default;
  RangeEnd(std::nullopt_t /*open*/) {}
  template <IntegerType I>
  RangeEnd(I at) : position(Integer(at)) {}
  template <IntegerType I>
  RangeEnd(std::optional<I> at) : RangeEnd(at ? RangeEnd(*at) : RangeEnd()) {}

  std::optional<std::int64_t> position;
};

}  // namespace detail

namespace indexing {

/// Python's `start:stop:step`. `Range()` is the whole axis, `Range(2)` is from 2 on, and `Range({}, 2)` is up
/// to 2.
struct Range {
  explicit Range(detail::RangeEnd from = {}, detail::RangeEnd to = {}, detail::Integer by = 1)
      : start(from.position), stop(to.position), step(by) {}
  std::optional<std::int64_t> start, stop;
  std::int64_t step;
};
/// As many whole axes as the other indices leave.
inline constexpr struct Ellipsis {
} ellipsis;
/// A new axis of extent 1.
inline constexpr struct NewAxis {
} new_axis;

}  // namespace indexing

namespace detail {

// An integer, or one of the three above. It knows the caller's file and line.
struct Index {
  enum class Kind : std::uint8_t { position, range, ellipsis, new_axis };

  template <IntegerType I>
  Index(I position, Location at = Location::here()) : kind(Kind::position), range(position), where(at) {}
  Index(const indexing::Range& part, Location at = Location::here())
      : kind(Kind::range), range(part), where(at) {}
  Index(indexing::Ellipsis /*tag*/, Location at = Location::here()) : kind(Kind::ellipsis), where(at) {}
  Index(indexing::NewAxis /*tag*/, Location at = Location::here()) : kind(Kind::new_axis), where(at) {}

  Kind kind;
  indexing::Range range;
  Location where;
};
using Indices = SmallVector<Index, 4>;

}  // namespace detail
}  // namespace tape
