#include "tape/core/view.h"

#include "tape/api/trace_error.h"
#include "tape/core/fail.h"

namespace tape::detail {

void fail_traced(const View& view) {
  if (view.mapped) {
    fail<TraceError>(
        "this tensor stands for each example of a vmap, or each row of a Jacobian, and is used outside it or "
        "on "
        "another thread. Return it from the mapped function. If a Jacobian's custom_op lets it out, pass "
        "{{.first_order_only = true}}");
  }
  fail<TraceError>(
      "this tensor was made while a compiled function was traced, and has no elements. Return it from the "
      "function, or assign it to a Variable; if a custom_op captures it, pass it in the inputs");
}

View::View(const TensorSpec& spec, void* first)
    : TensorSpec(spec), data(static_cast<std::byte*>(first)), strides(dims_of(shape)) {
  // Every tensor is born here, so this is element_count() and dense_strides() in one pass.
  std::int64_t stride = 1;
  bool ordinary = true;
  for (std::int64_t* axis = strides.end(); axis != strides.begin();) {
    const std::int64_t extent = std::exchange(*--axis, stride);
    ordinary = ordinary && extent > 0 && !__builtin_mul_overflow(stride, extent, &stride);
  }
  size = stride;
  if (ordinary && size <= INT64_MAX / std::int64_t{sizeof(double)}) return;
  size = element_count(shape);
  strides = dense_strides(shape);
}

View::View(const TensorSpec& spec, void* first, Strides steps)
    : TensorSpec(spec),
      size(element_count(shape)),
      data(static_cast<std::byte*>(first)),
      strides(std::move(steps)) {
  dense = is_dense(shape, strides);
}

View View::sliced(int axis, std::int64_t start, std::int64_t count, std::int64_t step) const {
  Strides steps = strides;
  if (count > 1) steps[axis] *= step;
  const std::int64_t offset = count > 0 && size > 0 ? start * strides[axis] : 0;
  return {with(with_extent(shape, axis, count)), data + offset * size_of(dtype), std::move(steps)};
}

View View::without_axis(int axis) const {
  Dims extents = dims_of(shape);
  Strides steps = strides;
  extents.erase_at(axis);
  steps.erase_at(axis);
  return {with(std::move(extents)), data, std::move(steps)};
}

View View::permuted(const Dims& order) const {
  Dims extents;
  Strides steps;
  for (const std::int64_t axis : order) {
    extents.push_back(shape[axis]);
    steps.push_back(strides[axis]);
  }
  return {with(std::move(extents)), data, std::move(steps)};
}

View View::broadcast(const Shape& to) const {
  return {with(to), data, broadcast_strides(shape, strides, to)};
}

}  // namespace tape::detail
