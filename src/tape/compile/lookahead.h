// What lower() has to know of later nodes when it comes to a node.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "tape/compile/dataflow.h"

namespace tape::detail {

class Lookahead {
 public:
  Lookahead(const Dataflow& flow, std::size_t state_count) {
    find_replaced_state(flow, state_count);
    find_closing_reductions(flow);
    find_gathers_into_scatters(flow);
  }

  std::unordered_map<NodeId, NodeId> replaced_state;      // the old value, by the new one
  std::unordered_map<NodeId, NodeId> closing_reductions;  // by the maps that serve nothing else
  std::unordered_set<NodeId> fused_gathers;               // which their scatters will do

 private:
  void find_replaced_state(const Dataflow& flow, std::size_t state_count);
  void find_closing_reductions(const Dataflow& flow);
  void find_gathers_into_scatters(const Dataflow& flow);
};

}  // namespace tape::detail
