#include <map>

#include "tape/compile/dataflow.h"
#include "tape/core/thresholds.h"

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
    if (node.role == Role::call || (node.role == Role::op && node.live && flow.structure(id).must_run()))
      need(id);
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

// A guess at what lower() will make of it. A wrong one costs a copy of the weights, and never their safety.
bool may_fail(const Dataflow& flow, NodeId id) {
  const OpKind kind = flow.kind(id);
  if (flow.nodes[id].role != Role::op) return flow.nodes[id].role == Role::call;
  if (kind == OpKind::update) return false;
  if (flow.nodes[id].spec == 0 || !flow.is_fusable(id)) return true;
  if (kind == OpKind::reduce)
    return flow.exact || !is_float(flow.spec(id).dtype) ||
           flow.spec(id).size > thresholds.most_small_elements;
  if (!flow.is_plain_product(id)) return kind < OpKind::map || kind > OpKind::patch;
  const std::int64_t depth = flow.spec(flow.input(id, 0)).shape[1];
  return depth > thresholds.longest_running_sum || flow.is_large_product(id);
}

// An optimizer's step whose results nothing reads goes where it can first work in place: after all that may
// fail, and after the last reader of the old weights. Its gradient is then still in the cache, and dies
// young. This gives the node that each such step follows.
std::multimap<NodeId, NodeId> place_final_updates(const Dataflow& flow,
                                                  const std::vector<std::uint32_t>& readers) {
  const auto is_final = [&](NodeId id) {
    if (flow.kind(id) != OpKind::update || readers[id] == 0) return false;
    const auto parts = std::span(readers).subspan(id + 1, flow.part_count(id));
    return std::ranges::all_of(parts, [](std::uint32_t count) { return (count & ~needed_outside) == 0; });
  };
  std::multimap<NodeId, NodeId> updates;
  if (flow.writes.empty()) return updates;
  NodeId safe_after = 0;
  std::vector<NodeId> last_read(flow.size());  // also through views
  for (NodeId id = flow.size(); id-- > 0;) {
    if (readers[id] == 0 || is_final(id)) continue;
    if (safe_after == 0 && may_fail(flow, id)) safe_after = id;
    const bool is_view = flow.nodes[id].role == Role::op && flow.structure(id).is_view();
    for (const NodeId input : flow.inputs(id))
      last_read[input] = std::max({last_read[input], id, is_view ? last_read[id] : 0});
  }
  // The count of steps comes straight from the state, so it can be made at any time.
  const auto is_given = [&](NodeId id) {
    return flow.inputs(id).empty() && flow.nodes[id].role != Role::call;
  };
  const auto is_near_given = [&](NodeId id) {
    return flow.nodes[id].role != Role::call && std::ranges::all_of(flow.inputs(id), is_given);
  };
  for (NodeId id = 0; id < flow.size(); ++id) {
    if (!is_final(id)) continue;
    NodeId after = safe_after;
    for (std::uint32_t i = 0; i < flow.inputs(id).size(); ++i) {
      const NodeId input = flow.input(id, i);
      if (i < flow.part_count(id)) after = std::max(after, last_read[input]);
      if (!is_near_given(input) || !flow.fits_registers(input))
        after = std::max(after, is_given(input) ? 0 : input);
    }
    updates.emplace(after, id);
  }
  return updates;
}

class Reordering {
 public:
  explicit Reordering(const Dataflow& flow) : flow_(flow), renamed_(flow.size(), no_node) {
    ordered.nodes.reserve(flow.nodes.size());
    ordered.edges.reserve(flow.edges.size());
  }

  // Only a node that a pass has added can be an input and not yet emitted, so this nests no deeper than they
  // do.
  NodeId emit(NodeId id) {
    if (renamed_[id] != no_node) return renamed_[id];
    SmallVector<NodeId, 8> from;
    for (const NodeId input : flow_.inputs(id))
      from.push_back(renamed_[input] != no_node ? renamed_[input] : emit(input));
    const NodeId emitted = renamed_[id] = ordered.add(flow_.nodes[id], span_of(from));
    const std::uint32_t parts = flow_.nodes[id].spec == 0 ? flow_.part_count(id) : 0;
    for (std::uint32_t i = 1; i <= parts; ++i)
      renamed_[id + i] = ordered.add(flow_.nodes[id + i], {&emitted, 1});
    return emitted;
  }

  Graph ordered;

 private:
  const Dataflow& flow_;
  std::vector<NodeId> renamed_;
};

// For the results and the writes, once the nodes are in their new order.
template <class Rename>
void rename_and_count(Dataflow& flow, const Rename& rename) {
  flow.uses.assign(flow.size(), 0);
  for (NodeId& id : flow.results) {
    if (id != no_node) ++flow.uses[id = rename(id)];
  }
  for (Dataflow::Write& write : flow.writes) ++flow.uses[write.value = rename(write.value)];
  for (const NodeId input : flow.edges) ++flow.uses[input];
}

}  // namespace

// In place, because a long trace would spend more on a second copy's pages than on the work.
void drop_unused(Dataflow& flow) {
  std::vector<std::uint32_t> readers = count_readers(flow);
  std::vector<NodeId>& renamed = readers;
  NodeId kept = 0;
  std::uint32_t kept_edges = 0;
  bool keeps_parts = false;
  for (NodeId id = 0; id < flow.size(); ++id) {
    Node node = flow.nodes[id];
    if (node.role != Role::part) keeps_parts = readers[id] != 0;
    if (!keeps_parts) continue;
    const std::uint32_t first_input = std::exchange(node.first_input, kept_edges);
    for (std::uint32_t i = 0; i < node.input_count; ++i)
      flow.edges[kept_edges++] = renamed[flow.edges[first_input + i]];
    flow.nodes[renamed[id] = kept++] = node;
  }
  flow.nodes.resize(kept);
  flow.edges.resize(kept_edges);
  rename_and_count(flow, [&](NodeId id) { return renamed[id]; });
}

void tidy(Dataflow& flow, bool moves_updates) {
  const std::vector<std::uint32_t> readers = count_readers(flow);
  Reordering order(flow);
  const std::multimap<NodeId, NodeId> updates =
      moves_updates ? place_final_updates(flow, readers) : std::multimap<NodeId, NodeId>();
  std::vector<bool> is_placed(updates.empty() ? 0 : flow.size());
  for (const auto& entry : updates) is_placed[entry.second] = true;
  auto update = updates.begin();
  for (NodeId id = 0; id < flow.size(); ++id) {
    if (readers[id] != 0 && flow.nodes[id].role != Role::part && (updates.empty() || !is_placed[id]))
      order.emit(id);
    for (; update != updates.end() && update->first == id; ++update) order.emit(update->second);
  }

  flow.nodes = std::move(order.ordered.nodes);
  flow.edges = std::move(order.ordered.edges);
  rename_and_count(flow, [&](NodeId id) { return order.emit(id); });
}

}  // namespace tape::detail
