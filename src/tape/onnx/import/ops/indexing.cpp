// Gathers and scatters.
#include <algorithm>

#include "tape/onnx/import/op.h"

namespace tape::detail::importer {
namespace {

// ONNX counts negative indices from the end. One that is too low stays as it is, for the error to show.
Tensor counted_from_front(const Tensor& indices, Operand extents) {
  require_index(indices.dtype());
  const Tensor given = narrowed(indices, DType::int64);
  const Tensor shifted = given + extents;
  return where(logical_and(given < 0, shifted >= 0), shifted, given);
}

// For indices [..., depth] into the axes of `shape` from `first` on.
Tensor coordinates_from_front(const Tensor& indices, const Shape& shape, int first) {
  if (indices.rank() <= first || indices.dim(-1) > rank_of(shape) - first)
    fail("indices of shape {} are no coordinates in shape {} from axis {}", indices.shape(), shape, first);
  const std::span extents(shape.begin() + first, indices.dim(-1));
  return counted_from_front(indices, from_span(extents, {extents.size()}));
}

// Each element's own position along `axis`.
Tensor positions_along(const Shape& shape, int axis) {
  Ints extents(shape.size(), 1);
  extents[axis] = shape[axis];
  return broadcast_to(reshape(arange(0, shape[axis]), extents), shape);
}

void check_element_indices(const Shape& data, const Shape& indices, int axis) {
  bool fits = indices.size() == data.size();
  for (int i = 0; fits && i < rank_of(data); ++i) fits = i == axis || indices[i] <= data[i];
  if (!fits) fail("indices of shape {} do not fit shape {} along axis {}", indices, data, axis);
}

Kernel build_gather(NodeReader& node) {
  return [axis = node.integer("axis", 0)](Arguments& in) {
    return gather(in[0], counted_from_front(in[1], in[0].dim(axis)), axis);
  };
}

Kernel build_gather_elements(NodeReader& node) {
  return [given = node.integer("axis", 0)](Arguments& in) {
    Tensor x = in.take(0);
    const int axis = resolve_axis(given, x.shape());
    check_element_indices(x.shape(), in[1].shape(), axis);
    for (int i = 0; i < x.rank(); ++i) {
      if (i != axis && x.dim(i) != in[1].dim(i)) x = slice(x, i, 0, in[1].dim(i));
    }
    return take_along_axis(x, counted_from_front(in[1], x.dim(axis)), axis);
  };
}

Kernel build_gather_nd(NodeReader& node) {
  const std::int64_t given = node.integer("batch_dims", 0);
  if (given < 0 || given >= std::int64_t{max_rank})
    fail("the attribute 'batch_dims' is {}, which is out of range", given);
  return [batch_axes = static_cast<int>(given)](Arguments& in) {
    const Tensor own = coordinates_from_front(in[1], in[0].shape(), batch_axes);
    if (batch_axes == 0) return gather_nd(in[0], own);
    require_same_shape(dims_of(in[0].shape(), 0, batch_axes), dims_of(own.shape(), 0, batch_axes));
    Tensors columns;
    for (int axis = 0; axis < batch_axes; ++axis)
      columns.push_back(positions_along(with_extent(own.shape(), own.rank() - 1, 1), axis));
    columns.push_back(own);
    return gather_nd(in[0], concat(columns, -1));
  };
}

// The core has no scatter that multiplies. Round k applies the k-th update of every position, so no round has
// duplicates, and nothing is divided: the derivatives are right at zeros.
Tensor scatter_product(Tensor x, const Tensor& coordinates, const Tensor& updates) {
  const int list_rank = coordinates.rank() - 1;
  const std::int64_t depth = coordinates.dim(-1);
  const Dims slice_extents = dims_from(x.shape(), static_cast<int>(depth));
  require_same_shape(updates.shape(), joined(dims_of(coordinates.shape(), 0, list_rank), slice_extents));
  if (updates.size() == 0) return tensor_scatter_update(std::move(x), coordinates, updates);
  const std::int64_t count = extent_product(coordinates.shape(), 0, list_rank);
  const Tensor places = reshape(coordinates, {count, depth});
  const Tensor factors = reshape(updates, joined({count}, slice_extents));

  const Ints all = places.to_vector<std::int64_t>();
  std::map<Ints, std::size_t> seen;
  std::vector<Ints> rounds;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::size_t turn = seen[Ints(all.begin() + i * depth, all.begin() + (i + 1) * depth)]++;
    if (turn == rounds.size()) rounds.emplace_back();
    rounds[turn].push_back(i);
  }
  for (const Ints& members : rounds) {
    const Tensor rows = from_span(members, {members.size()});
    const Tensor at = gather(places, rows);
    const Tensor products = gather_nd(x, at) * gather(factors, rows);
    x = tensor_scatter_update(std::move(x), at, products);
  }
  return x;
}

// Each term is divided before the sum, which could overflow. Integers round down.
Tensor scatter_mean(const Tensor& x, const Tensor& coordinates, const Tensor& updates) {
  require_number(x.dtype());
  require_same_dtype(spec_of(x), spec_of(updates));
  const DType wide = is_float(x.dtype()) ? DType::float64 : DType::int64;
  const Tensor counts = tensor_scatter_add(ones(x.shape(), wide), coordinates, ones(updates.shape(), wide));
  const auto sum_of = [&](Tensor (*share)(Operand, Operand)) {
    return tensor_scatter_add(share(cast(x, wide), counts), coordinates,
                              share(cast(updates, wide), gather_nd(counts, coordinates)));
  };
  return cast(is_float(wide) ? sum_of(divide) : sum_of(floor_divide) + floor_divide(sum_of(mod), counts),
              x.dtype());
}

std::string_view scatter_reduction(NodeReader& node) {
  const std::string_view reduction = node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction == "mean" && node.opset() < 29)
    fail("the attribute 'reduction' is 'mean', which needs opset 29");
  if (reduction == "add" || reduction == "mul" || reduction == "mean") node.set_kind(OpKind::arithmetic);
  return reduction;
}

Tensor scatter_reducing(std::string_view reduction, Tensor x, const Tensor& coordinates,
                        const Tensor& updates) {
  // The sum and product of booleans are their maximum and minimum.
  if (x.dtype() == DType::boolean && reduction == "add") reduction = "max";
  if (x.dtype() == DType::boolean && reduction == "mul") reduction = "min";
  if (reduction == "add") return tensor_scatter_add(std::move(x), coordinates, updates);
  if (reduction == "mul") return scatter_product(std::move(x), coordinates, updates);
  if (reduction == "mean") return scatter_mean(x, coordinates, updates);
  if (reduction == "max") return tensor_scatter_max(std::move(x), coordinates, updates);
  if (reduction == "min") return tensor_scatter_min(std::move(x), coordinates, updates);
  return tensor_scatter_update(std::move(x), coordinates, updates);
}

Kernel build_scatter_nd(NodeReader& node) {
  return [reduction = scatter_reduction(node)](Arguments& in) {
    const Tensor coordinates = coordinates_from_front(in[1], in[0].shape(), 0);
    return scatter_reducing(reduction, in.take(0), coordinates, in[2]);
  };
}

Kernel build_scatter_elements(NodeReader& node) {
  return [reduction = scatter_reduction(node), given = node.integer("axis", 0)](Arguments& in) {
    const int axis = resolve_axis(given, in[0].shape());
    const Shape& shape = in[1].shape();
    check_element_indices(in[0].shape(), shape, axis);
    require_same_shape(shape, in[2].shape());
    const bool covers_other_axes = with_extent(in[0].shape(), axis, shape[axis]) == shape;
    if (covers_other_axes &&
        (reduction == "none" || (reduction == "add" && in[0].dtype() != DType::boolean))) {
      const Tensor indices = counted_from_front(in[1], in[0].dim(axis));
      return (reduction == "add" ? scatter_add_along_axis : scatter_update_along_axis)(in.take(0), indices,
                                                                                       in[2], axis);
    }
    Tensors columns;
    for (int i = 0; i < rank_of(shape); ++i)
      columns.push_back(i == axis ? counted_from_front(in[1], in[0].dim(axis)) : positions_along(shape, i));
    return scatter_reducing(reduction, in.take(0), stack(columns, -1), in[2]);
  };
}

Kernel build_tensor_scatter(NodeReader& node) {
  return [given = node.integer("axis", -2),
          wraps = node.choice("mode", {"linear", "circular"}) == "circular"](Arguments& in) {
    const Shape shape = in[0].shape();
    const int axis = resolve_axis(given, shape);
    if (axis == 0) fail("the attribute 'axis' must not be the batch's");
    const std::int64_t count = in[1].rank() == rank_of(shape) ? in[1].dim(axis) : -1;
    if (count > shape[axis] || in[1].shape() != with_extent(shape, axis, count))
      fail("an update of shape {} does not fit a cache of shape {} along axis {}", in[1].shape(), shape,
           axis);
    // The coordinates are those of whole rows, so they end at the axis.
    const Shape rows = dims_of(in[1].shape(), 0, axis + 1);
    Tensors columns;
    for (int i = 0; i <= axis; ++i) columns.push_back(positions_along(rows, i));
    if (in.has(2)) {
      require_index(in[2].dtype());
      require_same_shape(in[2].shape(), {shape[0]});
      columns[axis] += reshape(cast(in[2], DType::int64), joined({shape[0]}, Dims(axis, 1)));
    }
    if (wraps && count > 0) columns[axis] = mod(columns[axis], shape[axis]);
    return tensor_scatter_update(in.take(0), stack(columns, -1), in[1]);
  };
}

Kernel build_compress(NodeReader& node) {
  return
      [flattens = node.find<std::int64_t>("axis") == nullptr, axis = node.integer("axis", 0)](Arguments& in) {
        require_boolean(in[1].dtype());
        if (in[1].rank() != 1) fail("the condition must be a list, but has shape {}", in[1].shape());
        return gather(flattens ? reshape(in[0], {in[0].size()}) : in[0], squeeze(nonzero(in[1]), 1), axis);
      };
}

Results run_non_zero(Arguments& in) { return transpose(nonzero(in[0])); }

// The outputs are the distinct slices, where each first occurs, each slice's place among them, and their
// counts.
Tensors distinct_slices(const Tensor& x, int axis, bool sorted) {
  const std::int64_t count = x.dim(axis);
  const std::int64_t width = count > 0 ? x.size() / count : 0;
  // Ranks compare as the elements do, whatever their dtype.
  const Ints ranks = unique(move_axes(x, axis, 0)).inverse.to_vector<std::int64_t>();
  std::map<Ints, Ints> members;
  for (std::int64_t i = 0; i < count; ++i)
    members[Ints(ranks.begin() + i * width, ranks.begin() + (i + 1) * width)].push_back(i);
  std::vector<Ints> groups;
  groups.reserve(members.size());
  for (auto& entry : members) groups.push_back(std::move(entry.second));
  if (!sorted) std::ranges::sort(groups);

  Ints firsts, places(count), counts;
  for (const Ints& group : groups) {
    for (const std::int64_t i : group) places[i] = std::ssize(firsts);
    firsts.push_back(group.front());
    counts.push_back(std::ssize(group));
  }
  const Tensor picked = from_span(firsts, {firsts.size()});
  return {gather(x, picked, axis), picked, from_span(places, {count}), from_span(counts, {counts.size()})};
}

Kernel build_unique(NodeReader& node) {
  return [flattens = node.find<std::int64_t>("axis") == nullptr, axis = node.integer("axis", 0),
          sorted = node.flag("sorted", true)](Arguments& in) {
    const Tensor x = flattens ? reshape(in[0], {in[0].size()}) : in[0];
    return distinct_slices(x, resolve_axis(axis, x.shape()), sorted);
  };
}

Kernel build_reverse_sequence(NodeReader& node) {
  const int batch_axis = node.flag("batch_axis", true) ? 1 : 0;
  const int time_axis = node.flag("time_axis") ? 1 : 0;
  if (batch_axis == time_axis) fail("the attributes 'batch_axis' and 'time_axis' must differ");
  return [=](Arguments& in) {
    const Tensor& x = in[0];
    require_index(in[1].dtype());
    require_same_shape(in[1].shape(), {x.dim(batch_axis)});
    const Tensor lengths = expand_dims(cast(in[1], DType::int64), time_axis);
    const Tensor times = expand_dims(arange(0, x.dim(time_axis)), batch_axis);
    Tensor sources = where(times < lengths, lengths - 1 - times, times);
    while (sources.rank() < x.rank()) sources = expand_dims(sources, -1);
    return take_along_axis(x, sources, time_axis);
  };
}

}  // namespace

std::span<const OpSpec> indexing_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"Compress", "xx", selection, build_compress},
      {"Gather", "xx", selection, build_gather},
      {"GatherElements", "xx", selection, build_gather_elements},
      {"GatherND", "xx", selection, build_gather_nd},
      {"NonZero", "x", discrete, plain<run_non_zero>},
      {"ReverseSequence", "xs", selection, build_reverse_sequence},
      {"Scatter", "xxx", selection, build_scatter_elements},
      {"ScatterElements", "xxx", selection, build_scatter_elements},
      {"ScatterND", "xxx", selection, build_scatter_nd},
      {"TensorScatter", "xx|s", selection, build_tensor_scatter},
      {"Unique", "x", selection, build_unique, 4},
  };
  return table;
}

}  // namespace tape::detail::importer
