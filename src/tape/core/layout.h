// Arithmetic on shapes, axes and strides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "tape/api/shape.h"

namespace tape::detail {

using Strides = Dims;  // in elements; 0 broadcasts, and a negative stride runs backwards

inline int rank_of(const Shape& shape) { return static_cast<int>(shape.size()); }
inline Dims dims_of(const Shape& shape) { return {shape.begin(), shape.end()}; }
inline Dims dims_of(const Shape& shape, int first, int last) {
  return {shape.begin() + first, shape.begin() + last};
}
inline Dims dims_from(const Shape& shape, int first) { return dims_of(shape, first, rank_of(shape)); }
Dims joined(Dims front, const Dims& back);
Shape with_extent(const Shape& shape, int axis, std::int64_t extent);

// These throw InvalidArgument on overflow.
std::int64_t checked_add(std::int64_t a, std::int64_t b);
std::int64_t checked_multiply(std::int64_t a, std::int64_t b);
// Also refuses negative extents, and shapes whose bytes could not be counted in 64 bits.
std::int64_t element_count(const Shape& shape);
// The product of extents [first, last) of a shape that has passed element_count().
std::int64_t extent_product(const Shape& shape, int first, int last);

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t by) {
  return count / by + (count % by != 0 ? 1 : 0);
}

// `axis` counted from the front, for `extra` more axes than the shape has.
int resolve_axis(std::int64_t axis, const Shape& shape, int extra = 0);
// In the order given. Repeats throw.
Dims resolve_axes(const Axes& axes, const Shape& shape);

class AxisSet {
 public:
  AxisSet() = default;
  AxisSet(const Axes& axes, const Shape& shape);
  bool contains(int axis) const { return ((bits_ >> axis) & 1U) != 0; }
  bool empty() const { return bits_ == 0; }
  void insert(int axis) { bits_ |= 1U << axis; }
  void shift_by_one() { bits_ <<= 1; }

 private:
  std::uint32_t bits_ = 0;
};

Shape reduced_shape(const Shape& shape, AxisSet axes, bool keep_dims);
// How many elements a reduction over `axes` folds into each result.
std::int64_t reduced_count(const Shape& shape, AxisSet axes);
// The permutation that moves `axes` to the end, keeping the order within both groups.
Dims moved_to_end(AxisSet axes, int rank);
Dims inverse_permutation(const Dims& permutation);

Shape broadcast_shapes(const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

Strides dense_strides(const Shape& shape);
bool is_dense(const Shape& shape, const Strides& strides);
Strides broadcast_strides(const Shape& from, const Strides& strides, const Shape& to);
// The strides that show the same elements in the same order as `to`, if there are any.
std::optional<Strides> reshaped_strides(const Shape& from, const Strides& strides, const Shape& to);

}  // namespace tape::detail
