#include "tape/compile/lookahead.h"

namespace tape::detail {

void Lookahead::find_replaced_state(const Dataflow& flow, std::size_t state_count) {
  std::vector<NodeId> reads(state_count, no_node);
  for (NodeId id = 0; id < flow.size() && !flow.writes.empty(); ++id) {
    if (flow.nodes[id].role == Role::read) reads[flow.nodes[id].index] = id;
  }
  for (const Dataflow::Write& write : flow.writes) {
    if (reads[write.state] != no_node) replaced_state[write.value] = reads[write.state];
  }
}

void Lookahead::find_closing_reductions(const Dataflow& flow) {
  for (NodeId id = flow.size(); id-- > 0;) {
    const bool reduces = flow.kind(id) == OpKind::reduce && !flow.fits_registers(flow.input(id, 0));
    if (!reduces && (closing_reductions.empty() || !closing_reductions.contains(id))) continue;
    const NodeId reduction = reduces ? id : closing_reductions.at(id);
    for (const NodeId input : flow.inputs(id)) {
      const bool is_alike = flow.spec(input).shape == flow.spec(flow.input(reduction, 0)).shape;
      if (flow.kind(input) == OpKind::map && flow.uses[input] == 1 && is_alike)
        closing_reductions[input] = reduction;
    }
  }
}

void Lookahead::find_gathers_into_scatters(const Dataflow& flow) {
  const auto is_by_rows = [&](NodeId id) {
    const Indexing indexing = flow.structure(id).indexing;
    return indexing.kind == Indexing::Kind::slices && indexing.axis == 0 && flow.is_fusable(id);
  };
  for (NodeId id = 0; id < flow.size(); ++id) {
    if (flow.kind(id) != OpKind::scatter || !is_by_rows(id) || flow.spec(id).dtype < DType::float32) continue;
    if (flow.structure(id).combine != Combine::add && flow.structure(id).combine != Combine::sum) continue;
    const NodeId updates = flow.input(id, 2);
    if (flow.kind(updates) != OpKind::gather || flow.uses[updates] != 1 || !is_by_rows(updates)) continue;
    // A few rows are not worth a pass over the base, or keeping a large source.
    const View& source = flow.spec(flow.input(updates, 0));
    if (dims_from(source.shape, 1) == dims_from(flow.spec(id).shape, 1) &&
        std::max(source.size, flow.spec(id).size) / 2 <= flow.spec(updates).size &&
        flow.spec(flow.input(id, 1)).size < INT32_MAX / 4)
      fused_gathers.insert(updates);
  }
}

}  // namespace tape::detail
