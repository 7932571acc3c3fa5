#include "tape/compile/move_axes.h"

#include <numeric>

#include "tape/compile/node_maker.h"

namespace tape::detail {
namespace {

class AxisMover {
 public:
  AxisMover(Dataflow& flow, const MovePlan& plan) : flow_(flow), plan_(plan), end_(flow.size()) {}

  bool run() {
    for (NodeId id = 0; id < end_; ++id) {
      maker_.work_for(id);
      if (const Dims order = plan_.order(id); !order.empty()) {
        move(id, order);
        continue;
      }
      for (std::size_t i = 0; i < flow_.inputs(id).size() && !moved_.empty(); ++i) {
        const NodeId input = flow_.input(id, i);
        if (!moved_.contains(input)) continue;
        const std::size_t edge = flow_.nodes[id].first_input + i;
        flow_.edges[edge] = as_before(input);
        if (!plan_.takes_strides(id, i)) flow_.edges[edge] = dense_as_before(input);
      }
    }
    for (NodeId& id : flow_.results) id = dense_as_before(id);
    for (Dataflow::Write& write : flow_.writes) write.value = dense_as_before(write.value);
    return !moved_.empty();
  }

 private:
  struct Moved {
    Dims order;
    Shape shape;  // before. A reduction may have dropped axes, which it now keeps
    NodeId view = no_node, copy = no_node;
  };

  NodeId as_before(NodeId id) {
    const auto found = moved_.find(id);
    if (found == moved_.end()) return id;
    Moved& moved = found->second;
    if (moved.view == no_node)
      moved.view = maker_.reshaped(maker_.permuted(id, inverse_permutation(moved.order)), moved.shape);
    return moved.view;
  }

  NodeId dense_as_before(NodeId id) {
    const auto found = moved_.find(id);
    if (found == moved_.end()) return id;
    maker_.work_for(id);
    if (found->second.copy == no_node) found->second.copy = maker_.dense_copy(as_before(id));
    return found->second.copy;
  }

  const Shape& shape_before(NodeId id) const {
    return moved_.contains(id) ? moved_.at(id).shape : flow_.spec(id).shape;
  }

  NodeId in_order(NodeId id, const Dims& order) {
    if (moved_.contains(id) && moved_.at(id).order == order && moved_.at(id).shape.size() == order.size())
      return id;
    return maker_.permuted_at_rank(as_before(id), order);
  }

  void move(NodeId id, const Dims& order) {
    Structure structure = flow_.structure(id);
    const TensorSpec before = flow_.spec(id);
    std::vector<NodeId> from(flow_.inputs(id).begin(), flow_.inputs(id).end());
    const Shape kept = structure.kind == OpKind::reduce
                           ? reduced_shape(shape_before(from[0]), structure.axes, true)
                           : before.shape;
    const Dims position = inverse_permutation(order);
    if (structure.kind == OpKind::patch) {
      structure.cuts = keeping_axes(structure.cuts, before.rank());
      Shape window = kept;
      for (Cut& cut : structure.cuts) {
        window = with_extent(window, cut.axis, cut.count);
        cut.axis = static_cast<int>(position[cut.axis]);
      }
      if (shape_before(from[1]) != window) from[1] = maker_.reshaped(as_before(from[1]), window);
    }
    for (NodeId& input : from) {
      const bool is_one_number = structure.kind != OpKind::patch && flow_.spec(input).rank() == 0;
      if (!is_one_number) input = in_order(input, order);
    }
    if (structure.kind == OpKind::join)
      structure = {.kind = OpKind::join, .axis = static_cast<int>(position[structure.axis])};
    for (std::size_t axis = 0; structure.kind == OpKind::pad && axis < order.size(); ++axis)
      structure.dims[axis] = flow_.structure(id).dims[order[axis]];
    const AxisSet axes = std::exchange(structure.axes, {});
    for (int axis = 0; axis < rank_of(kept); ++axis) {
      if (axes.contains(axis)) structure.axes.insert(static_cast<int>(position[axis]));
    }
    flow_.replace(id, maker_.operation(flow_.operation(id).name, structure),
                  View(before.with(kept), nullptr).permuted(order), from);
    moved_.emplace(id, Moved{order, before.shape});
  }

  Dataflow& flow_;
  const MovePlan& plan_;
  NodeId end_;
  NodeMaker maker_{flow_};
  std::unordered_map<NodeId, Moved> moved_;
};

}  // namespace

bool move_axes(Dataflow& flow, const MovePlan& plan) { return AxisMover(flow, plan).run(); }

SmallVector<Cut, 1> keeping_axes(SmallVector<Cut, 1> cuts, int rank) {
  Dims axes(rank, 0);
  std::iota(axes.begin(), axes.end(), 0);
  for (Cut& cut : cuts) {
    const int position = std::exchange(cut.axis, static_cast<int>(axes[cut.axis]));
    if (std::exchange(cut.drops_axis, false)) axes.erase_at(position);
  }
  return cuts;
}

}  // namespace tape::detail
