// All that one call of a function did, in its order: ops, calls of users' functions, and reads and writes of
// state.
#pragma once

#include <functional>
#include <unordered_map>

#include "tape/api/transforms.h"
#include "tape/program/graph.h"

namespace tape::detail {

struct Program : Graph {
  struct State {
    Variable variable;
    bool local = false;  // the function made it, and it did not outlive the call
    bool written = false;
  };
  struct Function {
    MultiFunction body;
    Device device;  // the default one
  };
  // The nodes of one run of a recompute.
  struct Segment {
    NodeId first, last;
    bool is_first_run;
  };
  struct Setting {
    const void* address;
    std::weak_ptr<const void> owner;
    std::function<bool()> unchanged;
  };

  // Whether the function would still do the same.
  bool settings_hold() const {
    return std::ranges::all_of(settings, [](const Setting& setting) {
      const auto alive = setting.owner.lock();
      return alive == nullptr || setting.unchanged();
    });
  }

  std::vector<State> states;
  std::vector<Function> functions;
  std::vector<Segment> segments;  // in order, and only the outermost
  std::vector<Setting> settings;
  std::vector<std::function<void()>> changes;  // of settings, to be made after each run
  // The values of nodes that depend on nothing live. The nodes stay, for gradients to captured tensors.
  std::unordered_map<NodeId, Tensor> folded;
  std::unordered_map<NodeId, NodeId> expansions;  // the last of the nodes that expand each composite op
  std::size_t op_count = 0;
  bool functions_share_state = false;  // one of them writes state, or reads what the program writes
};

}  // namespace tape::detail
