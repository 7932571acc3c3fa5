#include "tape/core/layout.h"

#include <algorithm>

#include "tape/core/access.h"
#include "tape/core/fail.h"

namespace tape::detail {

Dims joined(Dims front, const Dims& back) {
  front.append(back.begin(), back.end());
  return front;
}

Shape with_extent(const Shape& shape, int axis, std::int64_t extent) {
  Dims dims = dims_of(shape);
  dims[axis] = extent;
  return dims;
}

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t total = 0;
  if (__builtin_add_overflow(a, b, &total)) fail("the size {} + {} overflows 64 bits", a, b);
  return total;
}

std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("the size {} * {} overflows 64 bits", a, b);
  return product;
}

std::int64_t element_count(const Shape& shape) {
  // Strides skip the zero extents, so the other extents must fit even when the tensor is empty.
  std::int64_t widest_bytes = sizeof(double);
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail("shape {} has a negative extent", shape);
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(widest_bytes, extent, &widest_bytes)) {
      fail("the size of shape {} overflows 64 bits", shape);
    }
  }
  return empty ? 0 : widest_bytes / std::int64_t{sizeof(double)};
}

std::int64_t extent_product(const Shape& shape, int first, int last) {
  std::int64_t product = 1;
  for (int axis = first; axis < last; ++axis) product *= shape[axis];
  return product;
}

int resolve_axis(std::int64_t axis, const Shape& shape, int extra) {
  const int rank = rank_of(shape) + extra;
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for shape {}", axis, shape);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims resolve_axes(const Axes& axes, const Shape& shape) {
  if (Access::is_all(axes)) return moved_to_end({}, rank_of(shape));
  Dims resolved;
  AxisSet seen;
  for (const std::int64_t given : Access::listed(axes)) {
    const int axis = resolve_axis(given, shape);
    if (seen.contains(axis))
      fail("axes {} name axis {} of shape {} twice", Access::listed(axes), axis, shape);
    seen.insert(axis);
    resolved.push_back(axis);
  }
  return resolved;
}

AxisSet::AxisSet(const Axes& axes, const Shape& shape) {
  for (const std::int64_t axis : resolve_axes(axes, shape)) insert(static_cast<int>(axis));
}

Shape reduced_shape(const Shape& shape, AxisSet axes, bool keep_dims) {
  Dims dims;
  for (int axis = 0; axis < rank_of(shape); ++axis) {
    if (!axes.contains(axis)) {
      dims.push_back(shape[axis]);
    } else if (keep_dims) {
      dims.push_back(1);
    }
  }
  return dims;
}

std::int64_t reduced_count(const Shape& shape, AxisSet axes) {
  std::int64_t count = 1;
  for (int axis = 0; axis < rank_of(shape); ++axis) count *= axes.contains(axis) ? shape[axis] : 1;
  return count;
}

Dims moved_to_end(AxisSet axes, int rank) {
  Dims order;
  for (const bool chosen : {false, true}) {
    for (int axis = 0; axis < rank; ++axis) {
      if (axes.contains(axis) == chosen) order.push_back(axis);
    }
  }
  return order;
}

Dims inverse_permutation(const Dims& permutation) {
  Dims inverse(permutation.size());
  for (std::size_t i = 0; i < permutation.size(); ++i) inverse[permutation[i]] = static_cast<std::int64_t>(i);
  return inverse;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const bool a_is_longer = a.size() >= b.size();
  Dims dims = dims_of(a_is_longer ? a : b);
  const Shape& shorter = a_is_longer ? b : a;
  std::int64_t* extent = dims.end() - shorter.size();
  for (const std::int64_t other : shorter) {
    if (*extent == 1) {
      *extent = other;
    } else if (other != 1 && other != *extent) {
      fail("shapes {} and {} do not broadcast", a, b);
    }
    ++extent;
  }
  return dims;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](std::int64_t a, std::int64_t b) { return a == b || a == 1; });
}

Strides dense_strides(const Shape& shape) {
  Strides strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape.begin()[axis], 1);
  }
  return strides;
}

bool is_dense(const Shape& shape, const Strides& strides) {
  if (std::ranges::find(shape, 0) != shape.end()) return true;
  std::int64_t expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

Strides broadcast_strides(const Shape& from, const Strides& strides, const Shape& to) {
  Strides result(to.size(), 0);
  const std::size_t added = to.size() - from.size();
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1) result[added + axis] = strides[axis];
  }
  return result;
}

// From the last axis on, old axes that are contiguous with each other form runs. Each new axis must lie
// within one run.
std::optional<Strides> reshaped_strides(const Shape& from, const Strides& strides, const Shape& to) {
  if (is_dense(from, strides)) return dense_strides(to);
  Strides result(to.size(), 0);
  int old_axis = rank_of(from);
  std::int64_t left_in_run = 1;
  std::int64_t stride = 1;
  for (int axis = rank_of(to); axis-- > 0;) {
    while (left_in_run % to[axis] != 0) {
      if (from[--old_axis] == 1) continue;
      if (left_in_run == 1) stride = strides[old_axis];
      if (strides[old_axis] != stride * left_in_run) return std::nullopt;
      left_in_run *= from[old_axis];
    }
    result[axis] = stride;
    stride *= to[axis];
    left_in_run /= to[axis];
  }
  return result;
}

}  // namespace tape::detail
