#include "ops/slice.h"

namespace tape {
namespace detail {
namespace {

struct Concat {
  static constexpr const char* name = "concat";
  static constexpr RuleClass rule_class = RuleClass::linear;
  int axis;
  Dims extents;  // of each piece, along the axis

  void attributes(AttributeList& list) const { list("axis", axis)("extents", extents); }
  Structure structure() const { return {.kind = OpKind::join, .axis = axis, .dims = extents}; }
  TensorSpec infer(Inputs in) const {
    const Shape& first = in[0].shape;
    std::int64_t total = 0;
    for (std::size_t i = 0; i < in.size(); ++i) {
      require_same_dtype(in[0], in[i]);
      if (in[i].shape != with_extent(first, axis, extents[i])) {
        fail("shapes {} and {} (piece {}) may differ only on axis {}", first, in[i].shape, i, axis);
      }
      total = checked_add(total, extents[i]);
    }
    return in[0].with(with_extent(first, axis, total));
  }

  void compute(Backend& backend, Inputs in, const View& out) const { backend.concat(in.views(), axis, out); }

  Tensor batch(Batch& pieces) const {
    pieces.map_all();
    return pieces.run(Concat{axis + 1, extents});
  }

  // Each piece's gradient is its own part of the output's: a view, so nothing is copied.
  void transpose(Pullback& pull) const {
    const Tensor g = pull.take_unrounded_gradient();
    std::int64_t start = 0;
    for (std::size_t i = 0; i < extents.size(); start += extents[i++]) {
      if (pull.needs(i)) pull.add(i, apply(Slice{axis, start, extents[i]}, g));
    }
  }
};

Tensor concat_pieces(std::span<const Tensor> pieces, std::int64_t axis) {
  if (pieces.empty()) fail("needs at least one tensor");
  if (pieces[0].rank() == 0) fail("scalars have no axis to join along; use stack");
  Concat op{resolve_axis(axis, pieces[0].shape()), {}};
  for (const Tensor& piece : pieces) op.extents.push_back(op.axis < piece.rank() ? piece.dim(op.axis) : 0);
  return apply_op(op, InputList(pieces).inputs());
}

}  // namespace
}  // namespace detail

Tensor concat(const Operands& pieces, detail::Integer axis) {
  const detail::Call call(detail::Concat::name, pieces);
  return detail::concat_pieces(detail::Access::tensors(pieces), axis);
}

Tensor stack(const Operands& pieces, detail::Integer axis) {
  using namespace detail;
  const Call call("stack", pieces);
  const std::span<const Tensor> list = Access::tensors(pieces);
  SmallVector<Tensor, 8> expanded;
  for (const Tensor& piece : list) {
    require_same_shape(list[0].shape(), piece.shape());
    expanded.push_back(expand_dims(piece, axis));
  }
  return concat_pieces({expanded.begin(), expanded.end()}, axis);
}

}  // namespace tape
