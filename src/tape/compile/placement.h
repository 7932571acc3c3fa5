#pragma once

#include <unordered_map>

#include "tape/compile/schedule.h"

namespace tape::detail {

// Short rows of a large buffer are better written together, while their cache lines are at hand.
bool is_worth_writing_apart(const Schedule& schedule, const BufferView& window);

// Finds the values that can be made straight in their window of a Concat or a Pad, so that it copies nothing. It
// gives those windows, and the places of the wholes, whose buffers it adds to the schedule.
std::unordered_map<NodeId, BufferView> place_pieces(const Dataflow& flow, Schedule& schedule);

}  // namespace tape::detail
