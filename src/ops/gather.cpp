#include "ops/fold.h"
#include "ops/indexing.h"

namespace tape {
namespace detail {
namespace {

struct Gather {
  static constexpr const char* name = "gather";
  static constexpr RuleClass rule_class = RuleClass::linear;
  static constexpr Saves saves{.inputs = input_bit(1)};
  Indexing indexing;

  void attributes(AttributeList& list) const { list(indexing); }
  Structure structure() const {
    return {.kind = OpKind::gather, .indexing = indexing, .checks_indices = true};
  }
  TensorSpec infer(Inputs in) const { return in[0].with(picked_shape(in[0].shape, in[1], indexing)); }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.gather(in[0], in[1], indexing, out);
  }
  Tensor batch(Batch& inputs) const {
    if (indexing.kind == Indexing::Kind::elements && !inputs.is_mapped(0)) {
      const Fold fold{indexing.axis};
      return fold.out(apply(*this, inputs[0], fold.in(inputs[1])), inputs.output_spec().shape, inputs.size());
    }
    if (indexing.kind == Indexing::Kind::elements) inputs.map(1);
    if (indexing.kind == Indexing::Kind::elements || !inputs.is_mapped(1))
      return inputs.run(Gather{of_each_example(indexing)});
    if (!inputs.is_mapped(0)) return move_axes(inputs.run(*this), indexing.axis, 0);
    const IndicesOfExamples indices(inputs[1], indexing);
    return indices.picked_out(gather_by(by_coordinates, indices.source_in(inputs[0]), indices.coordinates()));
  }
  void transpose(Pullback& pull) const {
    pull.add_at_indices(0, indexing, pull.input(1), pull.take_unrounded_gradient());
  }
};

}  // namespace

Shape picked_shape(const Shape& shape, const TensorSpec& indices, Indexing indexing) {
  require_index(indices.dtype);
  if (indexing.kind == Indexing::Kind::coordinates) {
    if (indices.rank() == 0 || indices.shape[-1] > rank_of(shape) - indexing.axis) {
      fail("indices of shape {} must be [..., depth], with a depth of at most {} for shape {}", indices.shape,
           shape.size(), shape);
    }
    return joined(joined(dims_of(shape, 0, indexing.axis), dims_of(indices.shape, 0, indices.rank() - 1)),
                  dims_from(shape, indexing.axis + static_cast<int>(indices.shape[-1])));
  }
  const int axis = resolve_axis(indexing.axis, shape);
  if (indexing.kind == Indexing::Kind::slices)
    return joined(joined(dims_of(shape, 0, axis), dims_of(indices.shape)), dims_from(shape, axis + 1));
  if (indices.shape.size() != shape.size() || with_extent(indices.shape, axis, shape[axis]) != shape) {
    fail("indices of shape {} may differ from shape {} only on axis {}", indices.shape, shape, axis);
  }
  return indices.shape;
}

IndicesOfExamples::IndicesOfExamples(const Tensor& indices, Indexing indexing) : first_(indexing.axis + 1) {
  Tensor own = narrowed(indices, DType::int64);
  if (indexing.kind == Indexing::Kind::slices) own = expand_dims(own, -1);
  depth_ = static_cast<int>(own.dim(-1));
  Dims extents(own.rank(), 1);
  extents[0] = own.dim(0);
  const Tensor examples = reshape(counting(own.dim(0), own.device()), extents);
  coordinates_ = concat({broadcast_to(examples, with_extent(own.shape(), own.rank() - 1, 1)), own}, -1);
}

Tensor gather_by(Indexing indexing, const Tensor& x, const Tensor& indices) {
  return apply(Gather{indexing}, x, indices);
}

}  // namespace detail

Tensor gather(Operand x, Operand indices, detail::Integer axis) {
  using namespace detail;
  const Call call(Gather::name, x, indices);
  const Tensor& source = tensor_of(x);
  return gather_by({Indexing::Kind::slices, resolve_axis(axis, source.shape())}, source,
                   tensor_or(indices, DType::int64, source.device()));
}

Tensor gather_nd(Operand x, Operand indices) {
  using namespace detail;
  const Call call("gather_nd", x, indices);
  return gather_by(by_coordinates, tensor_of(x), tensor_or(indices, DType::int64, tensor_of(x).device()));
}

Tensor take_along_axis(Operand x, Operand indices, detail::Integer axis) {
  using namespace detail;
  const Call call("take_along_axis", x, indices);
  Tensor source = tensor_of(x);
  Tensor picks = tensor_or(indices, DType::int64, source.device());
  const int along = resolve_axis(axis, source.shape());
  // As in NumPy, the two broadcast on the other axes. If they cannot, infer says so.
  if (picks.rank() == source.rank()) {
    Dims source_extents = dims_of(source.shape());
    Dims pick_extents = dims_of(picks.shape());
    for (int i = 0; i < source.rank(); ++i) {
      if (i != along && source_extents[i] == 1) source_extents[i] = pick_extents[i];
      if (i != along && pick_extents[i] == 1) pick_extents[i] = source_extents[i];
    }
    if (source.shape() != source_extents) source = broadcast_to(source, source_extents);
    if (picks.shape() != pick_extents) picks = broadcast_to(picks, pick_extents);
  }
  return gather_by({Indexing::Kind::elements, along}, source, picks);
}

}  // namespace tape
