#include "tape/compile/dataflow.h"

namespace tape::detail {

bool reduce_pieces(Dataflow& flow) {
  const NodeId end = flow.size();
  for (NodeId id = 0; id < end; ++id) {
    if (flow.kind(id) != OpKind::reduce) continue;
    const NodeId whole = flow.input(id, 0);
    if (flow.kind(whole) != OpKind::join || flow.uses[whole] != 1 || !flow.is_fusable(whole)) continue;
    const int axis = flow.structure(whole).axis;
    const AxisSet axes = flow.structure(id).axes;
    // Each piece becomes a step, which a small one is not worth.
    const auto count = static_cast<std::int64_t>(flow.inputs(whole).size());
    if (axes.contains(axis) || flow.spec(whole).size / count <= thresholds.most_small_elements) continue;

    const TensorSpec result = flow.spec(id);
    int kept_axis = axis;
    for (int i = 0; i < axis && result.rank() < flow.spec(whole).rank(); ++i)
      kept_axis -= axes.contains(i) ? 1 : 0;
    std::vector<NodeId> pieces;
    for (std::int64_t i = 0; i < count; ++i) {
      const NodeId piece = flow.input(whole, i);
      const Shape shape = with_extent(result.shape, kept_axis, flow.spec(piece).shape[axis]);
      pieces.push_back(flow.add_op(flow.nodes[id].index, result.with(shape), id, {&piece, 1}));
    }
    flow.replace(id, flow.add_operation("concat", {.kind = OpKind::join, .axis = kept_axis}), result, pieces);
  }
  return flow.size() > end;
}

}  // namespace tape::detail
