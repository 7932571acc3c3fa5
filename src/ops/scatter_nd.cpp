// ScatterNd and TensorScatter. The inputs of each op here are the base, the indices and the updates.
#include "ops/indexing.h"
#include "tape/dispatch/observer.h"

namespace tape {
namespace detail {
namespace {

void check_scatter(const TensorSpec& base, const TensorSpec& indices, const TensorSpec& updates,
                   Combine combine, Indexing indexing) {
  require_same_dtype(base, updates);
  if (combine == Combine::add || combine == Combine::subtract) require_number(base.dtype);
  if (indexing.kind == Indexing::Kind::coordinates && base.rank() > 0 && is_index(indices.dtype)) {
    const bool has_depth = indices.rank() > 0 && indices.shape[-1] <= base.rank();
    const bool fits = has_depth && updates.shape == picked_shape(base.shape, indices, indexing);
    if (!fits && dims_of(updates.shape) == joined(dims_of(indices.shape), dims_from(base.shape, 1))) {
      fail(
          "indices of shape {} and updates of shape {} name rows of {}, but the indices must be [..., "
          "depth]: "
          "did you mean {}, or expand_dims(indices, -1)?",
          indices.shape, updates.shape, base.shape,
          combine == Combine::update ? "scatter_update" : "scatter_add");
    }
  }
  const Shape expected = picked_shape(base.shape, indices, indexing);
  if (updates.shape != expected) {
    fail("indices of shape {} into shape {} need updates of shape {}, but got {}", indices.shape, base.shape,
         expected, updates.shape);
  }
}

struct ScatterKernel {
  static constexpr InputMask reusable = input_bit(0);
  static constexpr bool updates_piecewise = true;
  Combine combine;
  Indexing indexing;

  void attributes(AttributeList& list) const {
    list.choice("combine", combine, {"update", "sum", "add", "subtract", "minimum", "maximum"})(indexing);
  }
  Structure structure() const {
    return {.kind = OpKind::scatter, .combine = combine, .indexing = indexing, .checks_indices = true};
  }
  TensorSpec infer(Inputs in) const {
    check_scatter(in[0], in[1], in[2], combine, indexing);
    return in[0];
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.scatter(combine, in[0], in[1], indexing, in[2], out);
  }
};

template <std::derived_from<ScatterKernel> Op>
Tensor batch_scatter(Op op, Batch& inputs) {
  inputs.map(0);
  inputs.map(2);
  if (op.indexing.kind == Indexing::Kind::elements) inputs.map(1);
  if (op.indexing.kind == Indexing::Kind::elements || !inputs.is_mapped(1)) {
    op.indexing = of_each_example(op.indexing);
    return inputs.run(op);
  }
  const IndicesOfExamples indices(inputs[1], std::exchange(op.indexing, by_coordinates));
  inputs.replace(1, indices.coordinates());
  if (!indices.moves_axes()) return inputs.run(op);
  return indices.source_out(apply(op, indices.source_in(inputs[0]), inputs[1], indices.picked_in(inputs[2])));
}

// For each index, the flat position of the last one that equals it.
struct LastDuplicates {
  static constexpr const char* name = "last_duplicates";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  Shape shape;
  Indexing indexing;

  void attributes(AttributeList& list) const { list("shape", shape)(indexing); }
  TensorSpec infer(Inputs in) const {
    const int rank = in[0].rank() - (indexing.kind == Indexing::Kind::coordinates ? 1 : 0);
    return {dims_of(in[0].shape, 0, rank), DType::int64, in[0].device};
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.last_duplicates(shape, in[0], indexing, out);
  }
  // Each example's positions count from its own first index.
  Tensor batch(Batch& indices) const {
    Tensor last;
    if (indexing.kind == Indexing::Kind::elements) {
      last = indices.run(LastDuplicates{indices.shape_of_all(shape), of_each_example(indexing)});
    } else {
      const Shape indexed = indices.shape_of_all(dims_from(shape, indexing.axis));
      last = apply(LastDuplicates{indexed, by_coordinates},
                   IndicesOfExamples(indices[0], indexing).coordinates());
    }
    return mod(std::move(last), std::max<std::int64_t>(element_count(indices.output_spec().shape), 1));
  }
};

// Update, add and subtract. The rule passes the output's gradient on in place, and saves only the indices.
struct Scatter : ScatterKernel {
  static constexpr const char* name = "scatter";
  static constexpr RuleClass rule_class = RuleClass::linear;
  static constexpr Saves saves{.inputs = input_bit(1)};

  Tensor batch(Batch& inputs) const { return batch_scatter(*this, inputs); }
  void transpose(Pullback& pull) const {
    Tensor g = pull.take_unrounded_gradient();
    const Tensor& indices = pull.input(1);
    if (pull.needs(2)) {
      Tensor picked = gather_by(indexing, g, indices);
      if (combine == Combine::subtract) picked = -std::move(picked);
      if (combine == Combine::update) picked = only_winners(std::move(picked), g.shape(), indices);
      pull.add(2, std::move(picked));
    }
    if (!pull.needs(0)) return;
    if (combine == Combine::update) {
      const Tensor erased = constant(0, spec_of(g).with(picked_shape(g.shape(), spec_of(indices), indexing)));
      g = apply(*this, std::move(g), indices, erased);
    }
    pull.add(0, std::move(g));
  }

  // An update that a later one overwrote has no effect, so it gets no gradient.
  Tensor only_winners(Tensor picked, const Shape& shape, const Tensor& indices) const {
    const Tensor last = apply(LastDuplicates{shape, indexing}, indices);
    if (last.size() <= 1) return picked;
    Dims extents = dims_of(last.shape());
    extents.resize(picked.rank() - (indexing.kind == Indexing::Kind::elements ? 0 : indexing.axis), 1);
    const Tensor wins = equal(reshape(last, extents), reshape(counting(last.size(), last.device()), extents));
    return where(wins, std::move(picked), 0);
  }
};

// Minimum and maximum. All that tie for a position share its gradient.
struct ScatterExtreme : ScatterKernel {
  static constexpr const char* name = "scatter_extreme";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_everything;
  bool base_takes_part;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): ops are called by their own type
  void attributes(AttributeList& list) const {
    ScatterKernel::attributes(list);
    list("base_takes_part", base_takes_part);
  }
  Tensor batch(Batch& inputs) const { return batch_scatter(*this, inputs); }
  void vjp(Pullback& pull) const {
    const Tensor& indices = pull.input(1);
    const DType dtype = pull.output().dtype();
    const Tensor base_wins = extreme_mask(pull.input(0), pull.output()) * (base_takes_part ? 1 : 0);
    const Tensor update_wins = extreme_mask(pull.input(2), gather_by(indexing, pull.output(), indices));
    const Tensor share = widened(pull.take_gradient()) /
                         maximum(scatter(Combine::sum, indexing, base_wins, indices, update_wins), 1);
    if (pull.needs(0)) pull.add(0, narrowed(chain(share, base_wins), dtype));
    if (pull.needs(2)) pull.add(2, narrowed(chain(gather_by(indexing, share, indices), update_wins), dtype));
  }
};

// ScatterExtreme saves its whole base and result. So the slices that are touched are gathered, settled among
// themselves, and written back; each lands on the last of its duplicates, which is the one that an update
// keeps.
Tensor scatter_extreme_compactly(Combine combine, Indexing indexing, Operand base, const Tensor& indices,
                                 const Tensor& updates) {
  const Tensor last = apply(LastDuplicates{tensor_of(base).shape(), indexing}, indices);
  const Shape flat = joined({last.size()}, dims_from(updates.shape(), last.rank()));
  const Tensor old = reshape(gather_by(indexing, tensor_of(base), indices), flat);
  const Tensor settled = apply(ScatterExtreme{{combine, by_rows}, true}, old, last, updates);
  return scatter(Combine::update, indexing, std::move(base), indices, reshape(settled, updates.shape()));
}

Tensor call_scatter(const char* name, Combine combine, Indexing indexing, Operand& x, Operand& indices,
                    Operand& updates) {
  const Call call(name, x, indices, updates);
  match_numbers({&x, &updates});
  const Tensor& positions = tensor_or(indices, DType::int64, tensor_of(x).device());
  return call.result(scatter(combine, indexing, std::move(x), positions, tensor_of(updates)));
}

Tensor call_scatter_along_axis(const char* name, Combine combine, Operand& x, Operand& indices,
                               Operand& updates, std::int64_t axis) {
  const Call call(name, x, indices, updates);
  match_numbers({&x, &updates});
  const TensorSpec& base = spec_of(tensor_of(x));
  const Indexing indexing{Indexing::Kind::elements, resolve_axis(axis, base.shape)};
  Tensor positions = tensor_or(indices, DType::int64, base.device);
  // If they do not broadcast on the other axes, picked_shape says so.
  if (positions.rank() == base.rank()) {
    const Shape wanted = with_extent(base.shape, indexing.axis, positions.dim(indexing.axis));
    if (broadcasts_to(positions.shape(), wanted)) positions = broadcast_to(positions, wanted);
  }
  const Tensor values = broadcast_to(updates, picked_shape(base.shape, spec_of(positions), indexing));
  return call.result(scatter(combine, indexing, std::move(x), positions, values));
}

}  // namespace

Tensor scatter(Combine combine, Indexing indexing, Operand base, const Tensor& indices,
               const Tensor& updates) {
  if (combine != Combine::minimum && combine != Combine::maximum)
    return apply(Scatter{{combine, indexing}}, std::move(base), indices, updates);
  if (!is_tracked(tensor_of(base)) && !is_tracked(updates)) {
    return apply(ScatterExtreme{{combine, indexing}, true}, std::move(base), indices, updates);
  }
  check_scatter(spec_of(tensor_of(base)), spec_of(indices), spec_of(updates), combine, indexing);
  return scatter_extreme_compactly(combine, indexing, std::move(base), indices, updates);
}

Tensor last_duplicates(const Shape& shape, Indexing indexing, const Tensor& indices) {
  return apply(LastDuplicates{shape, indexing}, indices);
}

Tensor scatter_max_into_constant(Tensor base, const Tensor& rows, const Tensor& updates) {
  return apply(ScatterExtreme{{Combine::maximum, by_rows}, false}, std::move(base), rows, updates);
}

}  // namespace detail

Tensor scatter_nd(Operand indices, Operand updates, const Shape& shape) {
  using namespace detail;
  const Call call("scatter_nd", indices, updates);
  const Device device = device_among({&indices, &updates});
  const Tensor& values = tensor_or(updates, DType::float32, device);
  const Tensor zero = constant(0, spec_of(values).with(shape));
  return call.result(
      scatter(Combine::add, by_coordinates, zero, tensor_or(indices, DType::int64, device), values));
}

Tensor tensor_scatter_update(Operand x, Operand indices, Operand updates) {
  return detail::call_scatter("tensor_scatter_update", detail::Combine::update, detail::by_coordinates, x,
                              indices, updates);
}

Tensor tensor_scatter_add(Operand x, Operand indices, Operand updates) {
  return detail::call_scatter("tensor_scatter_add", detail::Combine::add, detail::by_coordinates, x, indices,
                              updates);
}

Tensor tensor_scatter_sub(Operand x, Operand indices, Operand updates) {
  return detail::call_scatter("tensor_scatter_sub", detail::Combine::subtract, detail::by_coordinates, x,
                              indices, updates);
}

Tensor tensor_scatter_min(Operand x, Operand indices, Operand updates) {
  return detail::call_scatter("tensor_scatter_min", detail::Combine::minimum, detail::by_coordinates, x,
                              indices, updates);
}

Tensor tensor_scatter_max(Operand x, Operand indices, Operand updates) {
  return detail::call_scatter("tensor_scatter_max", detail::Combine::maximum, detail::by_coordinates, x,
                              indices, updates);
}

Tensor scatter_add(Operand x, Operand rows, Operand updates) {
  return detail::call_scatter("scatter_add", detail::Combine::add, detail::by_rows, x, rows, updates);
}

Tensor scatter_add_along_axis(Operand x, Operand indices, Operand updates, detail::Integer axis) {
  return detail::call_scatter_along_axis("scatter_add_along_axis", detail::Combine::add, x, indices, updates,
                                         axis);
}

Tensor scatter_update_along_axis(Operand x, Operand indices, Operand updates, detail::Integer axis) {
  return detail::call_scatter_along_axis("scatter_update_along_axis", detail::Combine::update, x, indices,
                                         updates, axis);
}

Tensor scatter_update(Operand x, Operand rows, Operand updates) {
  return detail::call_scatter("scatter_update", detail::Combine::update, detail::by_rows, x, rows, updates);
}

}  // namespace tape
