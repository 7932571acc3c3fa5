#include "ops/slice.h"

namespace tape {
namespace detail {
namespace {

struct UpdateRegion {
  static constexpr const char* name = "update_region";
  static constexpr RuleClass rule_class = RuleClass::linear;
  static constexpr InputMask reusable = input_bit(0);
  static constexpr bool updates_piecewise = true;
  Region region;
  bool adds;

  void attributes(AttributeList& list) const {
    region.attributes(list);
    list("adds", adds);
  }
  Structure structure() const {
    return {.kind = OpKind::patch,
            .combine = adds ? Combine::add : Combine::update,
            .cuts = region.structure().cuts};
  }
  TensorSpec infer(Inputs in) const {
    require_same_dtype(in[0], in[1]);
    if (adds) require_number(in[0].dtype);
    require_same_shape(region.shape_in(in[0].shape), in[1].shape);
    return in[0];
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    if (out.data != in[0].data) backend.copy(in[0], out);
    const View part = region.of(out);
    if (!adds) return backend.copy(in[1], part);
    backend.elementwise(ElementOp::add, std::array<const View*, 2>{&part, &in[1]}, part);
  }
  Tensor batch(Batch& inputs) const {
    inputs.map_all();
    return inputs.run(UpdateRegion{region.of_each_example(), adds});
  }
  void transpose(Pullback& pull) const {
    Tensor g = pull.take_unrounded_gradient();
    if (pull.needs(1)) pull.add(1, apply(region, g));
    if (!pull.needs(0)) return;
    if (adds) return pull.add(0, std::move(g));
    const Tensor erased = constant(0, spec_of(g).with(region.shape_in(g.shape())));
    pull.add(0, apply(*this, std::move(g), erased));
  }
};

// A view of a small part would force the next update of the whole to copy it.
std::optional<View> view_unless_in_the_way(const TensorImpl& whole, View part) {
  constexpr std::int64_t small_fraction = 4;
  if (whole.storage->updated_piecewise && part.bytes() <= whole.storage->bytes / small_fraction)
    return std::nullopt;
  return part;
}

void cut(Dims& extents, const Slice& slice) {
  extents[slice.axis] = slice.count;
  if (slice.drops_axis) extents.erase_at(slice.axis);
}

Tensors split_into(const Tensor& x, int axis, const Dims& sizes, bool drops_axis = false) {
  Tensors pieces;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    pieces.push_back(apply(Slice{axis, start, size, 1, drops_axis}, x));
    start += size;
  }
  return pieces;
}

}  // namespace

Slice Slice::between(int axis, std::int64_t extent, std::int64_t start, std::int64_t stop,
                     std::int64_t step) {
  if (step == 0) fail("the step must not be 0");
  const std::int64_t stride = std::max<std::int64_t>(step, -INT64_MAX);
  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](std::int64_t i) {
    return std::clamp(i < 0 ? i + extent : i, lowest, extent + lowest);
  };
  const std::int64_t distance = stride > 0 ? bound(stop) - bound(start) : bound(start) - bound(stop);
  return {axis, bound(start), distance > 0 ? divide_up(distance, std::abs(stride)) : 0, stride};
}

Slice Slice::at(int axis, const Shape& shape, std::int64_t index) {
  const std::int64_t extent = shape[axis];
  if (index < -extent || index >= extent)
    fail<IndexError>("index {} is out of range for axis {} of shape {}", index, axis, shape);
  return {.axis = axis, .start = index + (index < 0 ? extent : 0), .count = 1, .drops_axis = true};
}

View Slice::of(const View& x) const {
  const View part = x.sliced(axis, start, count, step);
  return drops_axis ? part.without_axis(axis) : part;
}

TensorSpec Slice::infer(Inputs in) const {
  Dims extents = dims_of(in[0].shape);
  cut(extents, *this);
  return in[0].with(std::move(extents));
}

std::optional<View> Slice::view(const TensorImpl& x, const TensorSpec& /*out*/) const {
  return view_unless_in_the_way(x, of(x));
}

Tensor Slice::batch(Batch& x) const { return x.run(of_each_example()); }

void Slice::transpose(Pullback& pull) const {
  pull.add_at_region(0, {{*this}}, pull.take_unrounded_gradient());
}

Structure Region::structure() const {
  Structure structure{OpKind::slice};
  for (const Slice& slice : slices) structure.cuts.push_back(slice.as_cut());
  return structure;
}

View Region::of(const View& x) const {
  if (slices.empty()) return x;
  View part = slices[0].of(x);
  for (std::size_t i = 1; i < slices.size(); ++i) part = slices[i].of(part);
  return part;
}

Shape Region::shape_in(const Shape& whole) const {
  Dims extents = dims_of(whole);
  for (const Slice& slice : slices) cut(extents, slice);
  return extents;
}

Region Region::of_each_example() const {
  Region shifted;
  for (const Slice& slice : slices) shifted.slices.push_back(slice.of_each_example());
  return shifted;
}

Tensor Region::batch(Batch& x) const { return x.run(of_each_example()); }

std::optional<View> Region::view(const TensorImpl& x, const TensorSpec& /*out*/) const {
  return view_unless_in_the_way(x, of(x));
}

Tensor add_to_region(Operand base, const Region& region, const Tensor& part) {
  return apply(UpdateRegion{region, true}, std::move(base), part);
}

Tensor set_region(Operand base, const Region& region, const Tensor& part) {
  return apply(UpdateRegion{region, false}, std::move(base), part);
}

}  // namespace detail

Tensor Tensor::operator[](detail::RowIndex row) const {
  using namespace detail;
  const Call call("operator[]", row.where);
  return apply(Slice::at(resolve_axis(0, shape()), shape(), row.index), *this);
}

Tensor slice(Operand x, detail::Integer axis, detail::Integer start, detail::Integer stop,
             detail::Integer step) {
  using namespace detail;
  const Call call(Slice::name, x);
  const int along = resolve_axis(axis, tensor_of(x).shape());
  return apply(Slice::between(along, tensor_of(x).dim(along), start, stop, step), std::move(x));
}

Tensor flip(Operand x, const Axes& axes) {
  using namespace detail;
  const Call call("flip", x);
  Tensor result = identity(x);
  for (const std::int64_t axis : resolve_axes(axes, result.shape()))
    result = slice(std::move(result), axis, -1, INT64_MIN, -1);
  return result;
}

Tensor roll(Operand x, detail::Integer shift, detail::Integer axis) {
  const detail::Call call("roll", x);
  const std::int64_t extent = std::max<std::int64_t>(detail::tensor_of(x).dim(axis), 1);
  const std::int64_t cut = (extent - shift % extent) % extent;
  return concat({slice(x, axis, cut, extent), slice(x, axis, 0, cut)}, axis);
}

Tensors unstack(Operand x, detail::Integer axis) {
  using namespace detail;
  const Call call("unstack", x);
  const Tensor& whole = tensor_of(x);
  const int along = resolve_axis(axis, whole.shape());
  return split_into(whole, along, Dims(whole.dim(along), 1), /*drops_axis=*/true);
}

Tensors split(Operand x, detail::Integer equal_parts, detail::Integer axis) {
  using namespace detail;
  const Call call("split", x);
  const Shape& shape = tensor_of(x).shape();
  const int along = resolve_axis(axis, shape);
  if (equal_parts < 1 || shape[along] % equal_parts != 0) {
    fail("axis {} of shape {} does not divide into {} equal parts", axis, shape, equal_parts);
  }
  return split_into(tensor_of(x), along, Dims(element_count({equal_parts}), shape[along] / equal_parts));
}

Tensors split_sizes(Operand x, const detail::Integers& sizes, detail::Integer axis) {
  using namespace detail;
  const Call call("split_sizes", x);
  const Shape& shape = tensor_of(x).shape();
  const int along = resolve_axis(axis, shape);
  Dims resolved = sizes.values;
  std::int64_t* open = std::ranges::find(resolved, -1);
  if (open != resolved.end()) *open = 0;
  std::int64_t left = shape[along];
  for (const std::int64_t size : resolved) left = size < 0 || size > left ? -1 : left - size;
  if (open == resolved.end() ? left != 0 : left < 0) {
    fail("the sizes {} do not add up to axis {} of shape {}", sizes.values, axis, shape);
  }
  if (open != resolved.end()) *open = left;
  return split_into(tensor_of(x), along, resolved);
}

}  // namespace tape
