// x(...) and x.at(...): NumPy's basic indexing.
#include "ops/slice.h"
#include "tape/dispatch/tracing.h"

namespace tape::detail {
namespace {

struct Subscript {
  Region region;
  Shape shape;  // the region's, with the new axes
};

Slice slice_for(const indexing::Range& range, int axis, std::int64_t extent) {
  const bool forwards = range.step > 0;
  return Slice::between(axis, extent, range.start.value_or(forwards ? 0 : -1),
                        range.stop.value_or(forwards ? INT64_MAX : INT64_MIN), range.step);
}

Subscript resolve_subscript(const Shape& shape, const Indices& indices) {
  using Kind = Index::Kind;
  const auto count = [&](Kind kind) {
    return static_cast<int>(std::ranges::count(indices, kind, &Index::kind));
  };
  const int named = count(Kind::position) + count(Kind::range);
  if (named > rank_of(shape)) fail("{} indices are too many for shape {}", named, shape);
  if (count(Kind::ellipsis) > 1) fail("there may be only one ellipsis");
  Region region;
  Dims extents;
  int axis = 0;
  for (const Index& index : indices) {
    if (index.kind == Kind::new_axis) {
      extents.push_back(1);
    } else if (index.kind == Kind::ellipsis) {
      for (int i = named; i < rank_of(shape); ++i) extents.push_back(shape[axis++]);
    } else {
      const Slice part = index.kind == Kind::position ? Slice::at(axis, shape, *index.range.start)
                                                      : slice_for(index.range, axis, shape[axis]);
      if (!part.drops_axis) extents.push_back(part.count);
      // At another batch size, a bound may cut what is whole here.
      const bool may_cut = (index.range.start || index.range.stop) && is_exporting();
      if (part.drops_axis || part.count != shape[axis] || part.step != 1 || may_cut)
        region.slices.insert_at(0, part);
      ++axis;
    }
  }
  return {std::move(region), joined(std::move(extents), dims_from(shape, axis))};
}

// As in NumPy, the values may have further leading axes of extent 1.
Tensor spread_over(Tensor values, const Shape& place) {
  const Shape given = values.shape();
  while (values.rank() > rank_of(place) && values.dim(0) == 1) values = squeeze(values, 0);
  if (!broadcasts_to(values.shape(), place))
    fail("values of shape {} do not broadcast to the place's shape {}", given, place);
  return values.shape() == place ? std::move(values) : broadcast_to(values, place);
}

Tensor with_shape(Tensor x, const Shape& shape) {
  return x.shape() == shape ? std::move(x) : reshape(std::move(x), shape);
}

}  // namespace

Tensor indexed(const Tensor& x, const Indices& indices) {
  const Call call("operator()", indices[0].where);
  const Subscript subscript = resolve_subscript(x.shape(), indices);
  return with_shape(apply(subscript.region, x), subscript.shape);
}

Tensor Place::set(Operand values) && { return changed("at().set", false, values); }
Tensor Place::add(Operand values) && { return changed("at().add", true, values); }

Tensor Place::changed(const char* name, bool adds, Operand& values) const {
  Operand base = donor_ != nullptr ? Operand(std::move(*donor_)) : Operand(base_);
  const Call call(name, values, base);
  const TensorSpec& spec = spec_of(base_);
  const auto [region, shape] = resolve_subscript(spec.shape, indices_);
  const Tensor part =
      with_shape(spread_over(tensor_or(values, spec.dtype, spec.device), shape), region.shape_in(spec.shape));
  return call.result((adds ? add_to_region : set_region)(std::move(base), region, part));
}

}  // namespace tape::detail
