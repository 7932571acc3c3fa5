// Points as [n, 3] leave three elements to a vector wherever they meet a value of [n, 1]. As [3, n] they fill
// it.
#include <numeric>

#include "tape/compile/move_axes.h"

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

// Ops with short axes that feed each other move together, if that helps more work than it adds in turning
// their inputs and results.
class ShortAxesPlan final : public MovePlan {
 public:
  explicit ShortAxesPlan(const Dataflow& flow)
      : flow_(flow),
        counts_(flow.size()),
        ranks_(flow.size()),
        leaders_(flow.size()),
        gains_(flow.size()),
        wants_dense_(flow.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    find_dense_users();
    for (NodeId id = 0; id < flow.size(); ++id) {
      counts_[id] = static_cast<std::uint8_t>(can_move(id) ? short_axes_of(walked(id).shape) : 0);
      ranks_[id] = static_cast<std::uint8_t>(walked(id).rank());
      if (counts_[id] > 0) weigh(id);
    }
    for (NodeId id = 0; id < flow.size(); ++id) {
      if (counts_[id] > 0 && gains_[leader_of(id)] <= 0) counts_[id] = 0;
    }
  }

  Dims order(NodeId id) const override {
    return counts_[id] > 0 ? with_last_in_front(ranks_[id], counts_[id]) : Dims();
  }
  bool takes_strides(NodeId user, std::size_t input) const override {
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
  std::vector<std::uint8_t> counts_, ranks_;  // of the axes that move, and of all before anything has
  std::vector<NodeId> leaders_;
  std::vector<std::int64_t> gains_;  // in elements, of each leader's ops
  std::vector<bool> wants_dense_;
};

}  // namespace

bool move_short_axes(Dataflow& flow) {
  const auto has_short_axes = [&](const Node& node) {
    const View& spec = flow.specs[node.spec];
    return spec.size > thresholds.most_register_elements && short_axes_of(spec.shape) > 0;
  };
  return std::ranges::any_of(flow.nodes, has_short_axes) && move_axes(flow, ShortAxesPlan(flow));
}

}  // namespace tape::detail
