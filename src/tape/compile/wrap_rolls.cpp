// A roll is a Concat of two slices, and so a copy. All the short rolls of one value become windows of one
// copy with wrapped borders, in which that value is then made. A stencil reads those where they lie.
#include "tape/compile/node_maker.h"

namespace tape::detail {
namespace {

class RollWrapper {
 public:
  explicit RollWrapper(Dataflow& flow) : flow_(flow), uses_by_maps_(flow.size()), is_roll_(flow.size()) {}

  bool run() {
    const NodeId end = flow_.size();
    for (NodeId id = 0; id < end; ++id) {
      if (flow_.kind(id) != OpKind::map) continue;
      for (const NodeId input : flow_.inputs(id)) ++uses_by_maps_[input];
    }
    for (NodeId id = 0; id < end; ++id) {
      if (flow_.kind(id) != OpKind::join && flow_.kind(id) != OpKind::patch) continue;
      if (!flow_.is_fusable(id) || flow_.fits_registers(id)) continue;
      const std::optional<Roll> roll = flow_.kind(id) == OpKind::join ? joined_roll(id) : patched_roll(id);
      if (!roll) continue;
      rolls_[roll->source].push_back(*roll);
      is_roll_[id] = true;
    }
    for (const auto& [source, rolls] : rolls_) rewrite(source, rolls);
    return flow_.size() > end;
  }

 private:
  // Of an axis. Wider borders would cost as much as the copies.
  static constexpr std::int64_t small_fraction = 8;
  static constexpr std::int64_t vector_bytes = 32;

  // Position i of the result is position i + offset of the source, which wraps around.
  struct Roll {
    NodeId id, source;
    int axis;
    std::int64_t offset;
    NodeId base = no_node;  // to which a gradient's patches add it
  };

  // The one cut of a slice or a patch, if that is a plain range.
  const Cut* range_of(NodeId id, OpKind kind) const {
    if (flow_.kind(id) != kind || flow_.structure(id).cuts.size() != 1) return nullptr;
    const Cut& cut = flow_.structure(id).cuts[0];
    return cut.step == 1 && !cut.drops_axis && cut.count > 0 ? &cut : nullptr;
  }

  // Whether `front` and then `back` are the end and then the start of one value.
  std::optional<Roll> roll_of(NodeId id, int axis, NodeId front, NodeId back) const {
    const Cut* end = range_of(front, OpKind::slice);
    const Cut* start = range_of(back, OpKind::slice);
    const std::int64_t extent = flow_.spec(id).shape[axis];
    if (end == nullptr || start == nullptr || end->axis != axis || start->axis != axis) return std::nullopt;
    const NodeId source = flow_.input(front, 0);
    if (flow_.input(back, 0) != source || flow_.spec(source).shape != flow_.spec(id).shape ||
        start->start != 0 || start->count != end->start || end->start + end->count != extent)
      return std::nullopt;
    const std::int64_t offset = end->start <= end->count ? end->start : -end->count;
    if (std::abs(offset) > extent / small_fraction) return std::nullopt;
    return Roll{id, source, axis, offset};
  }

  // Other kernels than loops might copy the window again.
  std::optional<Roll> joined_roll(NodeId id) const {
    if (flow_.inputs(id).size() != 2 || uses_by_maps_[id] != flow_.uses[id]) return std::nullopt;
    return roll_of(id, flow_.structure(id).axis, flow_.input(id, 0), flow_.input(id, 1));
  }

  // The gradient of a roll adds the two parts of a roll, one after the other.
  std::optional<Roll> patched_roll(NodeId id) const {
    const NodeId before = flow_.input(id, 0);
    const auto is_added = [&](NodeId patch) {
      return range_of(patch, OpKind::patch) != nullptr && flow_.structure(patch).combine == Combine::add;
    };
    if (!is_added(id) || !is_added(before) || flow_.uses[before] != 1 || is_roll_[before])
      return std::nullopt;
    const bool starts = range_of(id, OpKind::patch)->start == 0;
    const NodeId front = starts ? id : before, back = starts ? before : id;
    const Cut& first = *range_of(front, OpKind::patch);
    const Cut& second = *range_of(back, OpKind::patch);
    std::optional<Roll> roll = roll_of(id, first.axis, flow_.input(front, 1), flow_.input(back, 1));
    if (!roll || second.axis != first.axis || first.start != 0 || second.start != first.count ||
        flow_.spec(flow_.input(front, 1)).shape[first.axis] != first.count ||
        flow_.spec(flow_.input(back, 1)).shape[first.axis] != second.count)
      return std::nullopt;
    roll->base = flow_.input(before, 0);
    return roll;
  }

  NodeId part_of(NodeId x, int axis, std::int64_t start, std::int64_t count) {
    Dims corner(flow_.spec(x).rank(), 0);
    corner[axis] = start;
    return maker_.window(x, corner, with_extent(flow_.spec(x).shape, axis, count));
  }

  void rewrite(NodeId source, const std::vector<Roll>& rolls) {
    const Shape shape = flow_.spec(source).shape;
    Dims before(shape.size(), 0), after(shape.size(), 0);
    for (const Roll& roll : rolls) {
      before[roll.axis] = std::max(before[roll.axis], -roll.offset);
      after[roll.axis] = std::max(after[roll.axis], roll.offset);
    }
    // Borders that are a little wider keep most vectors within one cache line.
    const std::int64_t lanes = vector_bytes / size_of(flow_.spec(source).dtype);
    if (before.back() + after.back() > 0 && shape[-1] >= small_fraction * lanes) {
      before.back() = divide_up(before.back(), lanes) * lanes;
      after.back() = divide_up(shape[-1] + after.back(), lanes) * lanes - shape[-1];
    }
    maker_.work_for(rolls[0].id);
    NodeId wrapped = source;
    for (int axis = rank_of(shape); axis-- > 0;) {
      std::vector<NodeId> pieces = {wrapped};
      if (before[axis] > 0)
        pieces.insert(pieces.begin(), part_of(wrapped, axis, shape[axis] - before[axis], before[axis]));
      if (after[axis] > 0) pieces.push_back(part_of(wrapped, axis, 0, after[axis]));
      if (pieces.size() > 1) wrapped = maker_.concatenated(pieces, axis);
    }
    for (const Roll& roll : rolls) {
      Dims corner = before;
      corner[roll.axis] += roll.offset;
      maker_.work_for(roll.id);
      const NodeId rolled = maker_.window(wrapped, corner, shape);
      maker_.become(roll.id, roll.base == no_node ? rolled : maker_.map(ElementOp::add, {roll.base, rolled}));
    }
  }

  Dataflow& flow_;
  NodeMaker maker_{flow_};
  std::map<NodeId, std::vector<Roll>> rolls_;  // by their source
  std::vector<std::uint32_t> uses_by_maps_;
  std::vector<bool> is_roll_;
};

}  // namespace

bool wrap_rolls(Dataflow& flow) { return RollWrapper(flow).run(); }

}  // namespace tape::detail
