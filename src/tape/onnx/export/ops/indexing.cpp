// Gathers, scatters and order.
#include <bit>

#include "tape/onnx/export/mapping.h"

namespace tape::detail::exporter {
namespace {

// Indices of slices, or coordinates, as the list that ONNX's ND ops take for the leading axes.
struct Coordinates {
  Coordinates(Value indices, Indexing indexing)
      : axis(indexing.axis),
        depth(indexing.kind == Indexing::Kind::slices ? 1 : static_cast<int>(indices.dim(-1))),
        list_shape(
            dims_of(indices.shape(), 0, indices.rank() - (indexing.kind == Indexing::Kind::slices ? 0 : 1))),
        count(element_count(list_shape)) {
    // With no coordinates, each addresses the only position of a new axis.
    list = depth > 0 ? reshape(cast(indices, DType::int64), {count, depth})
                     : filled(*indices.graph, 0, DType::int64, {count, 1});
  }

  Value source_in(Value x) const { return depth > 0 ? move_axes(x, axis, 0, depth) : expand_dims(x, 0); }
  Value source_out(Value x) const {
    return depth > 0 ? move_axes(x, 0, axis, depth) : reshape(x, dims_from(x.shape(), 1));
  }
  Value picked_in(Value x) const {
    const Value moved = move_axes(x, axis, 0, rank_of(list_shape));
    return reshape(moved, joined({count}, dims_from(moved.shape(), rank_of(list_shape))));
  }
  Value picked_out(Value x) const {
    return move_axes(reshape(x, joined(dims_of(list_shape), dims_from(x.shape(), 1))), 0, axis,
                     rank_of(list_shape));
  }
  Value pick(Value source) const {
    return node_of("GatherND", {source, list},
                   joined({count}, dims_from(source.shape(), std::max(depth, 1))));
  }
  // One number for each, which counts through the indexed axes of `shape`.
  Value flat(const Shape& shape) const {
    if (depth <= 1) return reshape(list, {count});
    const Value strides = integers(*list.graph, dense_strides(dims_of(shape, axis, axis + depth)));
    return reduce("ReduceSum", list * strides, {1}, false);
  }

  int axis, depth;
  Shape list_shape;
  std::int64_t count;
  Value list;
};

// For each index along `axis` of `shape`, the flat position of the last that equals it.
Value last_equal_element(Value indices, int axis, const Shape& shape) {
  OnnxGraph& graph = *indices.graph;
  const Value positions = reshape(range(graph, indices.size()), indices.shape());
  const Value last = scatter_elements(filled(graph, 0, DType::int64, shape), indices, positions, axis, "max");
  return gather_elements(last, indices, axis);
}

Value last_equal_slice(const Coordinates& at, const Shape& shape) {
  return last_equal_element(at.flat(shape), 0, {extent_product(shape, at.axis, at.axis + at.depth)});
}

Value combine_elements(Combine combine, Value base, Value indices, Value updates, int axis) {
  if (combine != Combine::minimum && combine != Combine::maximum)
    return scatter_elements(base, indices, combine == Combine::subtract ? -updates : updates, axis, "add");
  const Value extremes = scatter_elements(numeric(base), indices, numeric(updates), axis,
                                          combine == Combine::minimum ? "min" : "max");
  if (!is_float(base.dtype())) return cast(extremes, base.dtype());
  const Value nans = scatter_elements(numeric(is_nan(base)), indices, numeric(is_nan(updates)), axis, "max");
  return where(0 < nans, not_a_number, extremes);
}

// ONNX gives duplicate indices no order, and ONNX Runtime's threads race on them in ScatterND, even where
// they add. So duplicates are settled first, and all of them write the same value.
Value write_scatter(const OpUse& op) {
  const auto [kind, axis] = op.structure.indexing;
  const Combine combine = op.structure.combine;
  if (kind == Indexing::Kind::elements) {
    if (combine != Combine::update) return combine_elements(combine, op[0], op[1], op[2], axis);
    const Value winners = op[1].dim(axis) == 1 ? op[2]
                                               : gather(reshape(op[2], {op[2].size()}),
                                                        last_equal_element(op[1], axis, op[0].shape()), 0);
    return scatter_elements(op[0], op[1], winners, axis, "none");
  }
  const Coordinates at(op[1], op.structure.indexing);
  const Value base = at.source_in(op[0]);
  const Value last = last_equal_slice(at, op[0].shape());
  Value settled = at.picked_in(op[2]);
  if (combine != Combine::update) {
    const Value column = reshape(last, with_extent(Dims(settled.rank(), 1), 0, at.count));
    settled = combine_elements(combine, at.pick(base), broadcast_to(column, settled.shape()), settled, 0);
  }
  return at.source_out(node_of("ScatterND", {base, at.list, gather(settled, last, 0)}, base.shape()));
}

Value write_gather(const OpUse& op) {
  const auto [kind, axis] = op.structure.indexing;
  if (kind == Indexing::Kind::slices) return gather(op[0], op[1], axis);
  if (kind == Indexing::Kind::elements) return gather_elements(op[0], op[1], axis);
  const Coordinates at(op[1], op.structure.indexing);
  return at.picked_out(at.pick(at.source_in(op[0])));
}

Value write_last_duplicates(const OpUse& op) {
  const Indexing indexing{static_cast<Indexing::Kind>(op.attributes.integer("by")),
                          static_cast<int>(op.attributes.integer("axis"))};
  const Shape shape = op.attributes.dims("shape");
  if (indexing.kind == Indexing::Kind::elements) return last_equal_element(op[0], indexing.axis, shape);
  return reshape(last_equal_slice({op[0], indexing}, shape), op.result.shape);
}

Value write_argsort(const OpUse& op) {
  const auto ordering = static_cast<Ordering>(op.attributes.integer("ordering"));
  const bool descends = ordering == Ordering::descending;
  const Value keys = order_key(op[0], ordering != Ordering::ascending_nan_first);
  const std::int64_t count = op.result.shape[-1];
  const int axis = keys.rank() - 1;
  if (count == 1 && ordering != Ordering::ascending)
    return positions_of(descends ? "ArgMax" : "ArgMin", 0, {keys}, op.result.shape, {{"axis", axis}});
  return positions_of("TopK", 1, {keys, integers(op.graph, {count})}, op.result.shape,
                      {{"axis", axis}, {"largest", descends ? 1 : 0}});
}

// A binary search, unrolled.
Value write_searchsorted(const OpUse& op) {
  const Value sorted = order_key(op[0]), wanted = order_key(op[1]);
  const std::int64_t length = sorted.dim(-1);
  Value passed = filled(op.graph, 0, DType::int64, op.result.shape);
  for (auto step = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(length))); step > 0;
       step /= 2) {
    const Value further = minimum(passed + step, length);
    const Value probe = sorted.rank() == 1 ? gather(sorted, further - 1, 0)
                                           : gather_elements(sorted, further - 1, sorted.rank() - 1);
    passed =
        where(op.attributes.integer("after_equals") != 0 ? probe <= wanted : probe < wanted, further, passed);
  }
  return passed;
}

}  // namespace

Value order_key(Value x, bool nan_is_largest) {
  if (!is_float(x.dtype())) return numeric(x);
  const double largest = std::nextafter(std::numeric_limits<double>::max(), 0);
  const Value finite = pointwise("Clip", {cast(x, DType::float64), -largest, largest});
  return where(is_nan(x), nan_is_largest ? infinity : -infinity, finite);
}

std::span<const Mapping> indexing_mappings() {
  static constexpr Mapping table[] = {
      {"gather", write_gather, Mapping::Inputs::as_they_are},
      {"scatter", write_scatter},
      {"scatter_extreme", write_scatter},
      {"last_duplicates", write_last_duplicates},
      {"argsort", write_argsort},
      {"searchsorted", write_searchsorted},
  };
  return table;
}

}  // namespace tape::detail::exporter
