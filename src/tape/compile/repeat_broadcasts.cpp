#include "tape/compile/dataflow.h"

namespace tape::detail {
namespace {

class BroadcastRepeater {
 public:
  explicit BroadcastRepeater(Dataflow& flow) : flow_(flow) {}

  bool run() {
    const NodeId end = flow_.size();
    for (NodeId id = 0; id < end; ++id) {
      const bool is_map = flow_.kind(id) == OpKind::map;
      if (!is_map && flow_.kind(id) != OpKind::reduce) continue;
      if (is_map) note_if_cheap(id);
      for (std::size_t i = 0; i < flow_.inputs(id).size() && !costs_.empty(); ++i) {
        const NodeId input = flow_.input(id, i);
        const bool fuses = !is_map || flow_.spec(input).shape == flow_.spec(id).shape;
        if (!fuses || !costs_.contains(input) || flow_.uses[input] == 1) continue;
        const NodeId own = copy(input);
        flow_.edges[flow_.nodes[id].first_input + i] = own;
      }
    }
    return flow_.size() > end;
  }

 private:
  struct Cost {
    int ops = 1;
    std::int64_t bytes_read = 0;
  };

  bool is_cheap_input(NodeId input, NodeId of) const {
    return costs_.contains(input) && flow_.nodes[input].spec == flow_.nodes[of].spec;
  }

  void note_if_cheap(NodeId id) {
    constexpr int most_ops = 4;
    const std::int64_t bytes = flow_.spec(id).bytes();
    if (bytes < thresholds.least_repeated_bytes || !flow_.is_fusable(id) ||
        traits_of(flow_.structure(id).element).cost != ElementTraits::Cost::light)
      return;
    Cost cost;
    for (const NodeId input : flow_.inputs(id)) {
      const NodeId stored = flow_.kind(input) == OpKind::broadcast ? flow_.input(input, 0) : input;
      const Cost more = is_cheap_input(input, id) ? costs_.at(input) : Cost{0, flow_.spec(stored).bytes()};
      cost = {cost.ops + more.ops, cost.bytes_read + more.bytes_read};
    }
    if (cost.ops <= most_ops && cost.bytes_read <= bytes / 2) costs_[id] = cost;
  }

  NodeId copy(NodeId id) {
    SmallVector<NodeId, 3> from;
    for (std::size_t i = 0; i < flow_.inputs(id).size(); ++i)
      from.push_back(is_cheap_input(flow_.input(id, i), id) ? copy(flow_.input(id, i)) : flow_.input(id, i));
    const NodeId copied = flow_.add(Node(flow_.nodes[id]), span_of(from));
    costs_[copied] = Cost(costs_.at(id));
    return copied;
  }

  Dataflow& flow_;
  std::unordered_map<NodeId, Cost> costs_;  // of the values that are cheaper to make than to read
};

}  // namespace

bool repeat_broadcasts(Dataflow& flow) { return BroadcastRepeater(flow).run(); }

}  // namespace tape::detail
