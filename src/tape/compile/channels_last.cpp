// A channels-first model, as ONNX has them, turns its images before and after each convolution. If the ops
// between are done with the channels last, the turns cancel.
#include <unordered_map>

#include "tape/compile/move_axes.h"
#include "tape/compile/node_maker.h"

namespace tape::detail {
namespace {

Dims composed(const Dims& first, const Dims& then) {
  Dims order;
  for (const std::int64_t axis : then) order.push_back(first[axis]);
  return order;
}

class ChannelsLastPlan final : public MovePlan {
 public:
  explicit ChannelsLastPlan(const Dataflow& flow) : flow_(flow), is_image_(flow.size()) {
    for (NodeId id = 0; id < flow.size(); ++id) {
      if (flow.nodes[id].role == Role::op && flow.nodes[id].spec != 0) follow(id);
    }
  }

  Dims order(NodeId id) const override { return moves_.contains(id) ? moves_.at(id) : Dims(); }
  bool takes_strides(NodeId user, std::size_t /*input*/) const override {
    const OpKind kind = flow_.kind(user);
    return kind >= OpKind::map && kind <= OpKind::reduce;
  }

 private:
  void follow(NodeId id) {
    const Structure& structure = flow_.structure(id);
    if (structure.gives_images) is_image_[id] = true;
    if (structure.kind < OpKind::map || structure.kind > OpKind::reduce) return;
    const bool joins = structure.kind == OpKind::join;
    for (const NodeId input :
         flow_.inputs(id).first(joins || structure.kind == OpKind::map ? flow_.inputs(id).size() : 1)) {
      if (structure.kind == OpKind::map && flow_.spec(input).shape != flow_.spec(id).shape) continue;
      if (turned_.contains(input)) return follow_turned(id, turned_.at(input));
      if (is_image_[input]) is_image_[id] = true;
    }
    if (structure.kind == OpKind::permute && is_image_[id])
      note_layout(id, inverse_permutation(structure.dims));
  }

  void follow_turned(NodeId id, const Dims order) {
    const Structure& structure = flow_.structure(id);
    const bool keeps_rank = flow_.spec(id).shape.size() == order.size();
    if (structure.kind == OpKind::permute)
      return note_layout(id, composed(inverse_permutation(structure.dims), order));
    if (structure.kind == OpKind::slice && keeps_rank) return note_layout(id, order);
    if (structure.is_view() || !flow_.is_fusable(id) || !flow_.is_fusable(flow_.input(id, 0))) return;
    if (structure.kind == OpKind::reduce && !is_float(flow_.spec(id).dtype)) return;
    moves_.emplace(id, order);
    if (keeps_rank) note_layout(id, order);
  }

  void note_layout(NodeId id, const Dims& order) {
    is_image_[id] = std::ranges::is_sorted(order);
    if (!is_image_[id]) turned_.emplace(id, order);
  }

  const Dataflow& flow_;
  std::vector<bool> is_image_;               // and lies as its shape says
  std::unordered_map<NodeId, Dims> turned_;  // images that lie with their axes in this order
  std::unordered_map<NodeId, Dims> moves_;
};

}  // namespace

bool keep_channels_last(Dataflow& flow) { return move_axes(flow, ChannelsLastPlan(flow)); }

bool join_permutes(Dataflow& flow) {
  NodeMaker maker(flow);
  std::unordered_map<NodeId, NodeId> cancelled;  // and what each stands for
  const auto forward = [&](NodeId& id) { id = cancelled.contains(id) ? cancelled.at(id) : id; };
  bool changed = false;
  for (NodeId id = 0; id < flow.size(); ++id) {
    for (std::size_t i = 0; i < flow.inputs(id).size(); ++i)
      forward(flow.edges[flow.nodes[id].first_input + i]);
    if (flow.kind(id) != OpKind::permute || flow.kind(flow.input(id, 0)) != OpKind::permute) continue;
    const NodeId source = flow.input(flow.input(id, 0), 0);
    const Dims order = composed(flow.structure(flow.input(id, 0)).dims, flow.structure(id).dims);
    if (std::ranges::is_sorted(order)) cancelled.emplace(id, source);
    flow.nodes[id].index = maker.operation("transpose", {.kind = OpKind::permute, .dims = order});
    flow.edges[flow.nodes[id].first_input] = source;
    changed = true;
  }
  for (NodeId& id : flow.results) forward(id);
  for (Dataflow::Write& write : flow.writes) forward(write.value);
  return changed;
}

}  // namespace tape::detail
