// New tensors, and the same elements in another dtype or arrangement.
#include "tape/onnx/export/mapping.h"

namespace tape::detail::exporter {
namespace {

Value write_arange(const OpUse& op) {
  const std::int64_t start = op.attributes.integer("start"), step = op.attributes.integer("step");
  const std::int64_t count = op.result.shape[0];
  // Runtimes count the steps in float64.
  constexpr double exact = 0x1p52;
  if (std::abs(static_cast<double>(start)) +
          std::abs(static_cast<double>(step)) * static_cast<double>(count) <
      exact)
    return range(op.graph, count, start, step);
  return range(op.graph, count) * step + start;
}

Value write_linspace(const OpUse& op) {
  const std::int64_t count = op.result.shape[0];
  const double first = op.attributes.real("first"), last = op.attributes.real("last");
  if (!std::isfinite(last - first)) return op.refuse("its ends are too far apart");
  const Value positions = cast(range(op.graph, count), DType::float64);
  const Value intervals = maximum(filled(op.graph, count - 1, DType::float64), 1);
  return where(equal(positions, intervals), last, first + positions * ((last - first) / intervals));
}

// ONNX's Cast wraps an integer that does not fit, and leaves such a float undefined.
Value write_cast(const OpUse& op) {
  Value x = op[0];
  const DType to = op.result.dtype;
  if (is_float(to) || to == DType::boolean || (!is_float(x.dtype()) && x.dtype() <= to)) return x;
  if (is_float(x.dtype())) {
    x = cast(x, DType::float64);
    x = where(is_nan(x), 0, x);
  }
  if (to == DType::uint8) return pointwise("Clip", {x, 0, UINT8_MAX});
  if (to == DType::int32) return pointwise("Clip", {x, INT32_MIN, INT32_MAX});
  return where(x < 0x1p63, cast(pointwise("Clip", {x, -0x1p63, std::nextafter(0x1p63, 0)}), to), INT64_MAX);
}

Value write_slices(const OpUse& op) {
  Value x = op[0];
  for (const Cut& cut : op.structure.cuts) x = slice(x, cut);
  return x;
}

// `whole`, with `part` in place of the cut.
Value put_back(Value whole, const Cut& cut, Value part) {
  const int axis = cut.axis;
  if (cut.drops_axis) part = expand_dims(part, axis);
  if (cut.step == 1) {
    const std::int64_t end = cut.start + cut.count;
    return concat(
        {slice(whole, {axis, 0, cut.start}), part, slice(whole, {axis, end, whole.dim(axis) - end})}, axis);
  }
  const Value positions = range(*whole.graph, cut.count) * cut.step + cut.start;
  const Shape along = with_extent(Dims(whole.rank() - axis, 1), 0, cut.count);
  return scatter_elements(whole, broadcast_to(reshape(positions, along), part.shape()), part, axis, "none");
}

Value patched(Value whole, std::span<const Cut> cuts, Value part, bool adds) {
  if (cuts.empty()) return adds ? whole + part : part;
  return put_back(whole, cuts[0], patched(slice(whole, cuts[0]), cuts.subspan(1), part, adds));
}

Value write_update_region(const OpUse& op) {
  return patched(op[0], span_of(op.structure.cuts), op[1], op.structure.combine != Combine::update);
}

Value write_pad_from_edges(const OpUse& op) {
  const Dims before = op.attributes.dims("before"), after = op.attributes.dims("after");
  const auto border = static_cast<Border>(op.attributes.integer("mode"));
  if (border == Border::reflect || border == Border::edge)
    return pad(op[0], before, after, {}, border == Border::edge ? "edge" : "reflect");
  // Pad has no symmetric mode, and ONNX Runtime wraps wrongly past one period.
  Value x = op[0];
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] + after[axis] == 0) continue;
    const std::int64_t period = x.dim(axis) * (border == Border::wrap ? 1 : 2);
    const Value sources = pointwise("Mod", {range(op.graph, op.result.shape[axis], -before[axis]), period});
    x = gather(x, border == Border::wrap ? sources : minimum(sources, (period - 1) - sources), axis);
  }
  return x;
}

Value write_same(const OpUse& op) { return op[0]; }

}  // namespace

std::span<const Mapping> layout_mappings() {
  constexpr auto any = Mapping::Inputs::as_they_are;
  static constexpr Mapping table[] = {
      {"arange", write_arange},
      {"linspace", write_linspace},
      {"cast", write_cast, any},
      {"to", write_same, any},
      {"copy", write_same, any},
      {"stop_gradient", write_same, any},
      {"checked", write_same, any},
      {"reshape", [](const OpUse& op) { return reshape(op[0], op.result.shape); }, any},
      {"transpose", [](const OpUse& op) { return transpose(op[0], op.structure.dims); }, any},
      {"broadcast_to", [](const OpUse& op) { return broadcast_to(op[0], op.result.shape); }, any},
      {"slice", write_slices, any},
      {"region", write_slices, any},
      {"concat", [](const OpUse& op) { return concat(op.inputs, op.structure.axis); }, any},
      {"update_region", write_update_region},
      {"pad",
       [](const OpUse& op) { return pad(op[0], op.structure.dims, op.attributes.dims("after"), op[1]); }},
      {"pad_from_edges", write_pad_from_edges},
  };
  return table;
}

}  // namespace tape::detail::exporter
