#pragma once

#include <set>
#include <unordered_map>

#include "tape/compile/schedule.h"

namespace tape::detail {

// Short rows of a large buffer are better written together, while their cache lines are at hand.
bool is_worth_writing_apart(const Schedule& schedule, const BufferView& window);

struct Placements {
  // The windows of the values that are made straight in a Concat or a Pad, and the places of those wholes.
  std::unordered_map<NodeId, BufferView> places;
  // The wholes and the pieces that are copied, where the whole lives as long. Its window then serves the
  // later uses.
  std::set<std::pair<NodeId, NodeId>> read_from_whole;
};
// Adds the buffers of the wholes to the schedule.
Placements place_pieces(const Dataflow& flow, Schedule& schedule);

}  // namespace tape::detail
