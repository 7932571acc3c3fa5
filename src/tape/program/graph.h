// Nodes in flat arrays, each after its inputs. Shapes are logical: a graph knows nothing of strides or
// memory.
#pragma once

#include <memory>
#include <vector>

#include "tape/dispatch/op.h"
#include "tape/program/id_table.h"

namespace tape::detail {

// A node is also the value that it gives.
using NodeId = std::uint32_t;
inline constexpr NodeId no_node = IdTable::absent;

enum class Role : std::uint8_t {
  argument,
  constant,
  read,   // of state, for a computation
  peek,   // of state, as a snapshot
  write,  // of its input, to state
  op,
  call,  // of a user's function
  part   // one of several outputs. The parts follow their op or call
};

struct Node {
  Role role;
  bool recorded = true;     // by a tape around the program
  bool live = true;         // false for an op on constants, and for a constant that the function made
  bool expands = false;     // it is part of a composite op that follows, and only for the passes
  std::uint32_t index = 0;  // of the argument, constant, state, operation, function or output
  std::uint32_t spec = 0;   // 0 if it gives no tensor
  std::uint32_t site = 0;
  std::uint32_t first_input = 0, input_count = 0;
};

// An op with attributes of its own. One that a pass has made has only its structure and a name.
struct Operation {
  explicit Operation(OpRef op);
  Operation(const char* called, Structure does) : name(called), structure(std::move(does)) {}

  OpRef op() const { return {type, attributes != nullptr ? attributes.get() : type}; }

  const char* name;
  Structure structure;
  const OpType* type = nullptr;
  std::shared_ptr<void> attributes;
};

// The public call that a node is put down to.
struct Site : CallSite {
  bool is(const Site& other) const {
    return op == other.op && where.file == other.where.file && where.line == other.where.line &&
           in_rule == other.in_rule;
  }

  bool in_rule = false;
};

// "derivative of matmul at train.cpp:12"
std::string site_text(const Site& site);

// Makes errors speak of a site.
class SiteScope : Pinned {
 public:
  explicit SiteScope(const Site& site)
      : call_(this_thread.call, site.op != nullptr ? &site : nullptr),
        in_rule_(this_thread.in_rule, site.in_rule) {}

 private:
  ScopedValue<const CallSite*> call_;
  ScopedValue<bool> in_rule_;
};

// Equal specs have equal numbers.
class SpecTable {
 public:
  std::uint32_t number_of(const TensorSpec& spec);
  // A dense view of no memory.
  const View& operator[](std::uint32_t number) const { return *views_[number]; }

 private:
  std::vector<std::shared_ptr<const View>> views_ = {std::make_shared<View>(TensorSpec{{0}}, nullptr)};
  IdTable numbers_;
};

struct Graph {
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  std::span<const NodeId> inputs(NodeId id) const {
    return {edges.data() + nodes[id].first_input, nodes[id].input_count};
  }
  NodeId input(NodeId id, std::size_t i) const { return edges[nodes[id].first_input + i]; }
  const View& spec(NodeId id) const { return specs[nodes[id].spec]; }
  const Site& site(NodeId id) const { return sites[nodes[id].site]; }
  const Operation& operation(NodeId id) const { return operations[nodes[id].index]; }
  // How many parts follow the node.
  std::uint32_t part_count(NodeId id) const;

  // Neither may be part of this graph.
  [[gnu::always_inline]] NodeId add(const Node& node, std::span<const NodeId> from = {}) {
    Node& added = nodes.emplace_back();
    added = node;
    added.first_input = static_cast<std::uint32_t>(edges.size());
    added.input_count = static_cast<std::uint32_t>(from.size());
    for (const NodeId input : from) edges.push_back(input);
    return size() - 1;
  }

  std::vector<Node> nodes;
  std::vector<NodeId> edges;
  std::vector<NodeId> results;  // no_node for an undefined tensor
  std::vector<Operation> operations;
  std::vector<Tensor> constants;
  std::vector<Site> sites;
  SpecTable specs;
};

// Its ops and calls, one to a line.
std::string describe_ops(const Graph& graph);

}  // namespace tape::detail
