#include "tape/compile/dataflow.h"

namespace tape::detail {
namespace {

// How many needed nodes read each node. One that is needed for another reason gets the top bit.
constexpr std::uint32_t needed_outside = 1U << 31U;

std::vector<std::uint32_t> count_readers(const Dataflow& flow) {
  std::vector<std::uint32_t> readers(flow.size());
  std::vector<NodeId> pending;
  const auto need = [&](NodeId id) {
    if (readers[id] == 0) pending.push_back(id);
    readers[id] |= needed_outside;
  };
  for (NodeId id = 0; id < flow.size(); ++id) {
    const Node& node = flow.nodes[id];
    if (node.role == Role::call || (node.role == Role::op && node.live && flow.structure(id).must_run())) need(id);
  }
  for (const NodeId id : flow.results) {
    if (id != no_node) need(id);
  }
  for (const Dataflow::Write& write : flow.writes) need(write.value);
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    for (const NodeId input : flow.inputs(id)) {
      if (readers[input]++ == 0) pending.push_back(input);
    }
  }
  return readers;
}

class Reordering {
 public:
  explicit Reordering(const Dataflow& flow) : flow_(flow), renamed_(flow.size(), no_node) {
    ordered.nodes.reserve(flow.nodes.size());
    ordered.edges.reserve(flow.edges.size());
  }

  // Only a node that a pass has added can be an input and not yet emitted, so this nests no deeper than they do.
  NodeId emit(NodeId id) {
    if (renamed_[id] != no_node) return renamed_[id];
    SmallVector<NodeId, 8> from;
    for (const NodeId input : flow_.inputs(id)) from.push_back(renamed_[input] != no_node ? renamed_[input] : emit(input));
    const NodeId emitted = renamed_[id] = ordered.add(flow_.nodes[id], span_of(from));
    const std::uint32_t parts = flow_.nodes[id].spec == 0 ? flow_.part_count(id) : 0;
    for (std::uint32_t i = 1; i <= parts; ++i) renamed_[id + i] = ordered.add(flow_.nodes[id + i], {&emitted, 1});
    return emitted;
  }

  Graph ordered;

 private:
  const Dataflow& flow_;
  std::vector<NodeId> renamed_;
};

}  // namespace

void tidy(Dataflow& flow) {
  const std::vector<std::uint32_t> readers = count_readers(flow);
  const auto is_final_update = [&](NodeId id) {
    if (flow.kind(id) != OpKind::update) return false;
    const auto parts = std::span(readers).subspan(id + 1, flow.part_count(id));
    return std::ranges::all_of(parts, [](std::uint32_t count) { return (count & ~needed_outside) == 0; });
  };
  Reordering order(flow);
  std::vector<NodeId> updates;
  for (NodeId id = 0; id < flow.size(); ++id) {
    if (readers[id] == 0 || flow.nodes[id].role == Role::part) continue;
    if (is_final_update(id)) {
      updates.push_back(id);
    } else {
      order.emit(id);
    }
  }
  for (const NodeId id : updates) order.emit(id);

  flow.uses.assign(order.ordered.size(), 0);
  for (NodeId& id : flow.results) {
    if (id != no_node) ++flow.uses[id = order.emit(id)];
  }
  for (Dataflow::Write& write : flow.writes) ++flow.uses[write.value = order.emit(write.value)];
  flow.nodes = std::move(order.ordered.nodes);
  flow.edges = std::move(order.ordered.edges);
  for (const NodeId input : flow.edges) ++flow.uses[input];
}

}  // namespace tape::detail
