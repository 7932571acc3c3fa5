// Points as [n, 3] leave three elements to a vector wherever they meet a value of [n, 1]. As [3, n] they fill
// it. Each op is changed where it stands, and whatever has not moved with it gets a view of the old shape.
#include <numeric>

#include "tape/compile/node_maker.h"

namespace tape::detail {
namespace {

// How many short axes follow the last long one. It is 0 if moving them would change nothing.
int short_axes_of(const Shape& shape) {
  std::int64_t elements = 1;
  for (int axis = rank_of(shape); axis-- > 0 && elements < thresholds.least_long_axis;) {
    if (shape[axis] >= thresholds.least_long_axis) return elements > 1 ? rank_of(shape) - 1 - axis : 0;
    elements *= shape[axis];
  }
  return 0;
}

Dims with_last_in_front(int rank, int count) {
  Dims order(rank, 0);
  for (int axis = 0; axis < rank; ++axis) order[axis] = (axis + rank - count) % rank;
  return order;
}

// The same cuts, of which none drops its axis.
SmallVector<Cut, 1> keeping_axes(SmallVector<Cut, 1> cuts, int rank) {
  Dims axes = with_last_in_front(rank, 0);
  for (Cut& cut : cuts) {
    const int position = std::exchange(cut.axis, static_cast<int>(axes[cut.axis]));
    if (std::exchange(cut.drops_axis, false)) axes.erase_at(position);
  }
  return cuts;
}

// Ops with short axes that feed each other move together, if that helps more work than it adds in turning
// their inputs and results.
class MovePlan {
 public:
  explicit MovePlan(const Dataflow& flow)
      : flow_(flow),
        counts_(flow.size()),
        leaders_(flow.size()),
        gains_(flow.size()),
        wants_dense_(flow.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    find_dense_users();
    for (NodeId id = 0; id < flow.size(); ++id) {
      counts_[id] = static_cast<std::uint8_t>(can_move(id) ? short_axes_of(walked(id).shape) : 0);
      if (counts_[id] > 0) weigh(id);
    }
    for (NodeId id = 0; id < flow.size(); ++id) {
      if (counts_[id] > 0 && gains_[leader_of(id)] <= 0) counts_[id] = 0;
    }
  }

  // How many axes of the node move.
  int count(NodeId id) const { return counts_[id]; }
  bool wants_dense(NodeId id) const { return wants_dense_[id]; }
  bool takes_strides(NodeId user, std::size_t input) const {
    const OpKind kind = flow_.kind(user);
    if (kind == OpKind::reshape && !only_changes_unit_axes(user)) return false;
    if (is_view(user)) return !wants_dense_[user];
    return kind == OpKind::product ? input < 2 : kind >= OpKind::map && kind <= OpKind::reduce;
  }

 private:
  bool is_view(NodeId id) const { return flow_.nodes[id].role == Role::op && flow_.structure(id).is_view(); }
  const View& walked(NodeId id) const {
    return flow_.spec(flow_.kind(id) == OpKind::reduce ? flow_.input(id, 0) : id);
  }

  bool only_changes_unit_axes(NodeId reshape) const {
    const auto extents_above_one = [&](NodeId id) {
      Dims extents;
      for (const std::int64_t extent : flow_.spec(id).shape) {
        if (extent > 1) extents.push_back(extent);
      }
      return extents;
    };
    return extents_above_one(reshape) == extents_above_one(flow_.input(reshape, 0));
  }

  bool can_move(NodeId id) const {
    const OpKind kind = flow_.kind(id);
    const bool is_known = kind == OpKind::map || kind == OpKind::convert || kind == OpKind::join ||
                          kind == OpKind::patch || (kind == OpKind::reduce && is_float(flow_.spec(id).dtype));
    return is_known && flow_.is_fusable(id) && walked(id).size > thresholds.most_register_elements;
  }

  void find_dense_users() {
    for (const NodeId id : flow_.results) {
      if (id != no_node) wants_dense_[id] = true;
    }
    for (const Dataflow::Write& write : flow_.writes) wants_dense_[write.value] = true;
    for (NodeId id = flow_.size(); id-- > 0;) {
      for (std::size_t i = 0; i < flow_.inputs(id).size(); ++i) {
        if (!takes_strides(id, i)) wants_dense_[flow_.input(id, i)] = true;
      }
    }
  }

  NodeId leader_of(NodeId id) {
    while (leaders_[id] != id) id = leaders_[id] = leaders_[leaders_[id]];
    return id;
  }

  // Whether the op goes through its elements in runs no longer than the short axes.
  bool is_cramped(NodeId id) const {
    const Shape& shape = walked(id).shape;
    const int first_short = rank_of(shape) - counts_[id];
    const Structure& structure = flow_.structure(id);
    if (structure.kind == OpKind::join) return structure.axis >= first_short;
    if (structure.kind == OpKind::patch) {
      return std::ranges::any_of(keeping_axes(structure.cuts, rank_of(shape)),
                                 [&](const Cut& cut) { return cut.axis >= first_short; });
    }
    for (int axis = first_short; axis < rank_of(shape); ++axis) {
      if (shape[axis] > 1 && structure.axes.contains(axis)) return true;
    }
    // An input that is the same for every point is laid out once.
    return std::ranges::any_of(flow_.inputs(id), [&](NodeId input) {
      const View& stored = flow_.spec(flow_.kind(input) == OpKind::broadcast ? flow_.input(input, 0) : input);
      return stored.size < walked(id).size &&
             stored.size > extent_product(shape, first_short, rank_of(shape));
    });
  }

  // The shorter its runs, the more a cramped op gains. One that only copies gains less.
  std::int64_t saving_of(NodeId id) const {
    if (!is_cramped(id)) return 0;
    constexpr std::int64_t point = 3;
    const View& spec = walked(id);
    int axis = spec.rank() - 1;
    while (spec.shape[axis] == 1) --axis;
    const bool copies = flow_.kind(id) == OpKind::join || flow_.kind(id) == OpKind::patch;
    return spec.size / std::max(spec.shape[axis], point) * point / (copies ? 2 : 1);
  }

  void weigh(NodeId id) {
    // Turning a result takes a pass of its own.
    gains_[id] = saving_of(id) - (wants_dense_[id] ? 2 * flow_.spec(id).size : 0);
    for (const NodeId input : flow_.inputs(id)) {
      constexpr int most_views = 8;
      NodeId maker = input;
      std::int64_t turning = short_axes_of(flow_.spec(input).shape) > 0 ? flow_.spec(input).size : 0;
      for (int views = 0; views < most_views && is_view(maker); ++views, maker = flow_.input(maker, 0)) {
        if (flow_.kind(maker) == OpKind::permute || flow_.kind(maker) == OpKind::broadcast) turning = 0;
      }
      if (counts_[maker] == 0) {
        gains_[id] -= turning;
      } else if (const NodeId leader = leader_of(maker); leader != id) {
        leaders_[leader] = id;
        gains_[id] += gains_[leader];
      }
    }
  }

  const Dataflow& flow_;
  std::vector<std::uint8_t> counts_;
  std::vector<NodeId> leaders_;
  std::vector<std::int64_t> gains_;  // in elements, of each leader's ops
  std::vector<bool> wants_dense_;
};

class AxisMover {
 public:
  explicit AxisMover(Dataflow& flow) : flow_(flow), plan_(flow), end_(flow.size()) {}

  bool run() {
    for (NodeId id = 0; id < end_; ++id) {
      maker_.work_for(id);
      if (plan_.count(id) > 0) {
        move(id);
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

  void move(NodeId id) {
    Structure structure = flow_.structure(id);
    const TensorSpec before = flow_.spec(id);
    std::vector<NodeId> from(flow_.inputs(id).begin(), flow_.inputs(id).end());
    const Shape kept = structure.kind == OpKind::reduce
                           ? reduced_shape(shape_before(from[0]), structure.axes, true)
                           : before.shape;
    const Dims order = with_last_in_front(rank_of(kept), plan_.count(id));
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
      const bool is_one_number = structure.kind == OpKind::map && flow_.spec(input).rank() == 0;
      if (!is_one_number) input = in_order(input, order);
    }
    if (structure.kind == OpKind::join)
      structure = {.kind = OpKind::join, .axis = static_cast<int>(position[structure.axis])};
    const AxisSet axes = std::exchange(structure.axes, {});
    for (int axis = 0; axis < rank_of(kept); ++axis) {
      if (axes.contains(axis)) structure.axes.insert(static_cast<int>(position[axis]));
    }
    flow_.replace(id, maker_.operation(flow_.operation(id).name, structure),
                  View(before.with(kept), nullptr).permuted(order), from);
    moved_.emplace(id, Moved{order, before.shape});
  }

  Dataflow& flow_;
  const MovePlan plan_;
  NodeId end_;
  NodeMaker maker_{flow_};
  std::unordered_map<NodeId, Moved> moved_;
};

}  // namespace

bool move_short_axes(Dataflow& flow) {
  const auto has_short_axes = [&](const Node& node) {
    const View& spec = flow.specs[node.spec];
    return spec.size > thresholds.most_register_elements && short_axes_of(spec.shape) > 0;
  };
  return std::ranges::any_of(flow.nodes, has_short_axes) && AxisMover(flow).run();
}

}  // namespace tape::detail
