#include "tape/compile/dataflow.h"

namespace tape::detail {
namespace {

class Simplifier {
 public:
  explicit Simplifier(const Program& program)
      : program_(program),
        renamed_(program.size(), no_node),
        users_(program.size() + program.folded.size() + 1),
        states_(program.states.size(), no_node) {
    flow_.operations = program.operations;
    flow_.constants = program.constants;
    flow_.sites = program.sites;
    flow_.specs = program.specs;
    flow_.exact = !program.functions.empty();
    flow_.nodes.reserve(program.size());
    flow_.edges.reserve(program.edges.size());
  }

  Dataflow run() {
    auto segment = program_.segments.begin();
    for (NodeId id = 0; id < program_.size(); ++id) {
      if (segment != program_.segments.end() && segment->last == id) {
        oldest_shared_ = 0;
        ++segment;
      }
      // What is computed again to save memory must not be shared with the first time.
      if (segment != program_.segments.end() && segment->first == id && !segment->is_first_run)
        oldest_shared_ = flow_.size();
      renamed_[id] = translate(id);
    }
    for (const NodeId id : program_.results) flow_.results.push_back(id != no_node ? value_of(id) : no_node);
    for (std::uint32_t i = 0; i < states_.size(); ++i) {
      const Program::State& state = program_.states[i];
      if (state.written && !state.local) flow_.writes.push_back({i, states_[i]});
    }
    return std::move(flow_);
  }

 private:
  // The ops whose newest input is one node form a list, so a repeated op is found without hashing.
  struct Users {
    NodeId newest = no_node, next = no_node;
  };

  NodeId value_of(NodeId id) {
    if (program_.folded.empty()) return renamed_[id];
    const auto folded = program_.folded.find(id);
    if (folded == program_.folded.end()) return renamed_[id];
    const auto [known, is_new] = folded_.try_emplace(id, no_node);
    if (is_new) known->second = flow_.add_constant(folded->second);
    return known->second;
  }

  NodeId translate(NodeId id) {
    const Node& node = program_.nodes[id];
    if (node.role == Role::part) return renamed_[program_.input(id, 0)] + 1 + node.index;
    if (!program_.expansions.empty() && program_.expansions.contains(id))
      return renamed_[program_.expansions.at(id)];
    SmallVector<NodeId, 8> from;
    for (const NodeId input : program_.inputs(id)) from.push_back(value_of(input));
    if (node.role == Role::write) return states_[node.index] = from[0];
    if (node.role == Role::read || node.role == Role::peek) {
      if (states_[node.index] == no_node)
        states_[node.index] = flow_.add({.role = Role::read, .index = node.index, .spec = node.spec});
      return states_[node.index];
    }
    const bool is_pure =
        node.role == Role::op && !from.empty() && program_.operation(id).structure.kind != OpKind::effect;
    if (!is_pure) return copy(id, from);
    if (changes_nothing(id, from[0])) return from[0];

    const NodeId newest = *std::ranges::max_element(from);
    constexpr int longest_search = 16;
    NodeId user = users_[newest].newest;
    for (int i = 0; i < longest_search && user != no_node && user >= oldest_shared_;
         ++i, user = users_[user].next) {
      if (flow_.nodes[user].index == node.index && std::ranges::equal(flow_.inputs(user), from)) return user;
    }
    users_[flow_.size()].next = std::exchange(users_[newest].newest, flow_.size());
    return copy(id, from);
  }

  bool changes_nothing(NodeId id, NodeId input) const {
    const Structure& structure = program_.operation(id).structure;
    if (program_.nodes[id].spec != flow_.nodes[input].spec) return false;
    if (structure.kind == OpKind::permute) return std::ranges::is_sorted(structure.dims);
    return structure.kind == OpKind::convert || structure.kind == OpKind::reshape ||
           structure.kind == OpKind::broadcast;
  }

  NodeId copy(NodeId id, const SmallVector<NodeId, 8>& from) {
    const NodeId copied = flow_.add(program_.nodes[id], span_of(from));
    const std::uint32_t parts = program_.nodes[id].spec == 0 ? program_.part_count(id) : 0;
    for (std::uint32_t i = 1; i <= parts; ++i) flow_.add(program_.nodes[id + i], {&copied, 1});
    return copied;
  }

  const Program& program_;
  Dataflow flow_;
  std::vector<NodeId> renamed_;
  std::vector<Users> users_;
  std::vector<NodeId> states_;  // the present value of each
  std::unordered_map<NodeId, NodeId> folded_;
  NodeId oldest_shared_ = 0;
};

}  // namespace

Dataflow simplify(const Program& program) { return Simplifier(program).run(); }

}  // namespace tape::detail
