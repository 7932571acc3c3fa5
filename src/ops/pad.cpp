#include "ops/indexing.h"
#include "ops/slice.h"

namespace tape {
namespace detail {
namespace {

// Widths from 0 up, for every axis.
struct PadWidths {
  Dims before, after;

  void attributes(AttributeList& list) const { list("before", before)("after", after); }
  TensorSpec padded(const TensorSpec& x) const {
    Dims extents = dims_of(x.shape);
    for (int axis = 0; axis < x.rank(); ++axis)
      extents[axis] = checked_add(extents[axis], checked_add(before[axis], after[axis]));
    return x.with(std::move(extents));
  }

  PadWidths of_each_example() const { return {joined({0}, before), joined({0}, after)}; }

  // Takes the border off a padded tensor, one axis at a time, and returns the interior. Each side of the
  // border is shown to visit(interior, side, whole), which may change the interior.
  template <class Visitor>
  Tensor peel(Tensor g, Visitor visit) const {
    for (int axis = 0; axis < g.rank(); ++axis) {
      if (before[axis] == 0 && after[axis] == 0) continue;
      const std::int64_t extent = g.dim(axis) - before[axis] - after[axis];
      Tensor interior = apply(Slice{axis, before[axis], extent}, g);
      if (before[axis] > 0) visit(interior, Slice{axis, 0, before[axis]}, g);
      if (after[axis] > 0) visit(interior, Slice{axis, before[axis] + extent, after[axis]}, g);
      g = std::move(interior);
    }
    return g;
  }
};

// The second input is the fill value.
struct PadConstant {
  static constexpr const char* name = "pad";
  static constexpr RuleClass rule_class = RuleClass::linear;
  PadWidths widths;

  void attributes(AttributeList& list) const { widths.attributes(list); }
  Structure structure() const { return {.kind = OpKind::pad, .dims = widths.before}; }
  TensorSpec infer(Inputs in) const {
    require_same_dtype(in[0], in[1]);
    if (in[1].rank() != 0) fail("the fill value must be a scalar, but has shape {}", in[1].shape);
    return widths.padded(in[0]);
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.pad(in[0], widths.before, Border::constant, &in[1], out);
  }
  // The kernel has one fill value, so those of the examples are chosen afterwards.
  Tensor batch(Batch& inputs) const {
    inputs.map(0);
    const PadConstant of_all{widths.of_each_example()};
    if (!inputs.is_mapped(1)) return inputs.run(of_all);
    const TensorSpec flags = inputs.input_spec(0).with(DType::boolean);
    const Tensor inside = apply(*this, constant(1, flags), constant(0, flags.with(Shape{})));
    inputs.raise_rank(1, flags.rank());
    return where(inside, apply(of_all, inputs[0], constant(0, inputs.input_spec(1))), inputs[1]);
  }
  // The border is summed on its own: taking the interior from the total would let inf and rounding in.
  void transpose(Pullback& pull) const {
    Tensor interior = widths.peel(pull.take_unrounded_gradient(),
                                  [&](Tensor& /*interior*/, const Slice& side, const Tensor& g) {
                                    if (pull.needs(1)) pull.add(1, sum_to_shape(apply(side, g), {}));
                                  });
    if (pull.needs(0)) pull.add(0, std::move(interior));
  }
};

struct PadFromEdges {
  static constexpr const char* name = "pad_from_edges";
  static constexpr RuleClass rule_class = RuleClass::linear;
  PadWidths widths;
  Border border;

  void attributes(AttributeList& list) const {
    widths.attributes(list);
    list.choice("mode", border, {"constant", "reflect", "symmetric", "edge", "wrap"});
  }
  TensorSpec infer(Inputs in) const {
    for (int axis = 0; axis < in[0].rank(); ++axis) {
      const std::int64_t extent = in[0].shape[axis];
      std::int64_t most = extent == 0 ? 0 : INT64_MAX;
      if (border == Border::reflect || border == Border::symmetric)
        most = std::max<std::int64_t>(border == Border::reflect ? extent - 1 : extent, 0);
      for (const std::int64_t width : {widths.before[axis], widths.after[axis]}) {
        if (width < 0)
          fail("the width {} on axis {} is negative, and only constant padding crops", width, axis);
        if (width > most)
          fail("the width {} on axis {} of shape {} is above this mode's limit of {}", width, axis,
               in[0].shape, most);
      }
    }
    return widths.padded(in[0]);
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.pad(in[0], widths.before, border, nullptr, out);
  }
  Tensor batch(Batch& x) const { return x.run(PadFromEdges{widths.of_each_example(), border}); }
  // Each border element's gradient goes back to the element that it copied.
  void transpose(Pullback& pull) const {
    Tensor total = widths.peel(
        widened(pull.take_unrounded_gradient()), [&](Tensor& interior, const Slice& side, const Tensor& g) {
          Dims sources;
          for (std::int64_t i = 0; i < side.count; ++i) {
            sources.push_back(
                border_source(border, side.start + i - widths.before[side.axis], interior.dim(side.axis)));
          }
          const Tensor indices = upload(sources.data(), {{side.count}, DType::int64, g.device()});
          interior = scatter(Combine::sum, {Indexing::Kind::slices, side.axis}, std::move(interior), indices,
                             apply(side, g));
        });
    pull.add(0, std::move(total));
  }
};

PadWidths widths_of(const Paddings& paddings, const Shape& shape) {
  if (paddings.size() != shape.size())
    fail("shape {} needs {} pairs of widths, but got {}", shape, shape.size(), paddings.size());
  PadWidths widths;
  for (const auto& [before, after] : paddings) {
    widths.before.push_back(before);
    widths.after.push_back(after);
  }
  return widths;
}

// Applies the negative widths as slices, and leaves widths from 0 up.
Tensor crop(Tensor x, PadWidths& widths) {
  const Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    std::int64_t& before = widths.before[axis];
    std::int64_t& after = widths.after[axis];
    if (before >= 0 && after >= 0) continue;
    const std::int64_t extent = shape[axis];
    if (before < -extent || after < -extent || (before < 0 && extent + before < -after)) {
      fail("the widths ({}, {}) crop more than axis {} of shape {} has", before, after, axis, shape);
    }
    const std::int64_t start = std::max<std::int64_t>(-before, 0);
    x = apply(Slice{axis, start, extent - start + std::min<std::int64_t>(after, 0)}, std::move(x));
    before = std::max<std::int64_t>(before, 0);
    after = std::max<std::int64_t>(after, 0);
  }
  return x;
}

Border border_of(PadMode mode) {
  switch (mode) {
    case PadMode::reflect: return Border::reflect;
    case PadMode::symmetric: return Border::symmetric;
    case PadMode::edge: return Border::edge;
    case PadMode::wrap: return Border::wrap;
  }
  fail("{} is not a PadMode", static_cast<int>(mode));
}

}  // namespace
}  // namespace detail

Tensor pad(Operand x, const Paddings& paddings, Operand fill) {
  using namespace detail;
  const Call call(PadConstant::name, x, fill);
  match_numbers({&x, &fill});
  PadConstant op{widths_of(paddings, tensor_of(x).shape())};
  const Tensor cropped = crop(tensor_of(x), op.widths);
  return apply(op, cropped, fill);
}

Tensor pad(Operand x, const Paddings& paddings, PadMode mode) {
  using namespace detail;
  const Call call("pad", x);
  return apply(PadFromEdges{widths_of(paddings, tensor_of(x).shape()), border_of(mode)}, x);
}

}  // namespace tape
