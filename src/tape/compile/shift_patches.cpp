// The gradient of a stencil adds one value to a tensor again and again, each time a little further on. Padded
// once, that value is read at each shift by a single loop. The padding is -0.0, whose addition changes no
// bit.
#include "tape/compile/node_maker.h"

namespace tape::detail {
namespace {

bool only_shifts(const Structure& structure) {
  return std::ranges::all_of(structure.cuts, [](const Cut& cut) { return cut.step == 1 && !cut.drops_axis; });
}

class PatchShifter {
 public:
  explicit PatchShifter(Dataflow& flow) : flow_(flow), is_rewritten_(flow.size()) {}

  // From the end, so that a run is met at its last patch, or at a slice that is all that is used of it.
  bool run() {
    const NodeId end = flow_.size();
    for (NodeId id = end; id-- > 0;) {
      if (is_rewritten_[id] || flow_.nodes[id].spec == 0) continue;
      NodeId whole = id;
      Dims corner(flow_.spec(id).rank(), 0);
      // The gradient of a Pad is a slice for each axis.
      for (std::size_t i = 0; i < corner.size() && is_plain_slice(whole);
           ++i, whole = flow_.input(whole, 0)) {
        for (const Cut& cut : flow_.structure(whole).cuts) corner[cut.axis] += cut.start;
      }
      if (is_shift(whole)) rewrite(id, whole, corner);
    }
    return flow_.size() > end;
  }

 private:
  // The part of a piece's plane that is read, which includes the piece. That starts at 0.
  struct Reach {
    Dims low, high;
    NodeId padded = no_node;
  };

  bool is_shift(NodeId id) const {
    if (flow_.kind(id) != OpKind::patch || flow_.structure(id).combine != Combine::add) return false;
    const View& whole = flow_.spec(id);
    return flow_.is_fusable(id) && whole.dtype >= DType::float32 &&
           whole.size > thresholds.most_register_elements &&
           4 * flow_.spec(flow_.input(id, 1)).size >= 3 * whole.size && only_shifts(flow_.structure(id));
  }
  bool is_private_shift(NodeId id) const { return is_shift(id) && flow_.uses[id] == 1; }

  bool is_plain_slice(NodeId id) const {
    return flow_.kind(id) == OpKind::slice && only_shifts(flow_.structure(id)) &&
           flow_.uses[flow_.input(id, 0)] == 1;
  }

  // `id` is the part of `last` from `corner` on.
  void rewrite(NodeId id, NodeId last, const Dims& corner) {
    constexpr std::size_t longest_run = 32;
    std::vector<NodeId> run = {last};
    while (run.size() < longest_run && is_private_shift(flow_.input(run.back(), 0)))
      run.push_back(flow_.input(run.back(), 0));
    if (run.size() < 2 || flow_.spec(id).size == 0) return;
    std::ranges::reverse(run);
    const TensorSpec spec = flow_.spec(id);
    const auto start_in_piece = [&](NodeId patch) {
      Dims start = corner;
      for (const Cut& cut : flow_.structure(patch).cuts) start[cut.axis] -= cut.start;
      return start;
    };
    std::map<NodeId, Reach> reaches;
    for (const NodeId patch : run) {
      const NodeId piece = flow_.input(patch, 1);
      Reach& reach = reaches.try_emplace(piece, Reach{Dims(spec.rank(), 0), dims_of(flow_.spec(piece).shape)})
                         .first->second;
      const Dims start = start_in_piece(patch);
      for (int axis = 0; axis < spec.rank(); ++axis) {
        reach.low[axis] = std::min(reach.low[axis], start[axis]);
        reach.high[axis] = std::max(reach.high[axis], start[axis] + spec.shape[axis]);
      }
    }

    maker_.work_for(last);
    NodeId total = maker_.window(flow_.input(run[0], 0), corner, spec.shape);
    for (const NodeId patch : run) {
      Reach& reach = reaches.at(flow_.input(patch, 1));
      Dims before = reach.low, extents = reach.high, start = start_in_piece(patch);
      for (int axis = 0; axis < spec.rank(); ++axis) {
        before[axis] = -before[axis];
        extents[axis] += before[axis];
        start[axis] += before[axis];
      }
      if (reach.padded == no_node)
        reach.padded = maker_.padded(flow_.input(patch, 1), before, extents, maker_.number(-0.0, spec.dtype));
      total = maker_.map(ElementOp::add, {total, maker_.window(reach.padded, start, spec.shape)});
      is_rewritten_[patch] = true;
    }
    for (NodeId part = id; part != last; part = flow_.input(part, 0)) is_rewritten_[part] = true;
    maker_.become(id, total);
  }

  Dataflow& flow_;
  NodeMaker maker_{flow_};
  std::vector<bool> is_rewritten_;
};

}  // namespace

bool shift_patches(Dataflow& flow) { return PatchShifter(flow).run(); }

}  // namespace tape::detail
