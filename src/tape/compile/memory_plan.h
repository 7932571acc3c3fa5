// Gives every buffer of a schedule its place.
#pragma once

#include "tape/compile/schedule.h"

namespace tape::detail {

struct MemoryPlan {
  // One piece of memory that a run takes, or is given.
  struct Block {
    enum class Kind : std::uint8_t {
      arena,  // of one device
      fresh,  // outlives the run, as a result or as new state
      argument,
      constant,
      state,
      state_in_place
    };
    Kind kind;
    std::uint32_t index;  // of the argument, constant or state
    std::int64_t bytes;
    Device device;
  };
  struct Home {
    std::uint32_t block;
    std::int64_t offset;
  };

  std::int64_t arena_bytes() const;

  std::vector<Block> blocks;
  std::vector<Home> homes;  // of each buffer
  // The scatters that write state before a step that may fail.
  std::vector<bool> needs_undo;  // of each step
};

MemoryPlan plan_memory(const Schedule& schedule);

// A stretch of an arena, which is in use from one step to another.
struct Tenancy {
  std::uint32_t first, last;
  std::int64_t bytes;
  std::int64_t offset = 0;
};
// Sets the offsets, so that no two overlap in both time and space, and gives the size that they need.
std::int64_t pack_arena(std::vector<Tenancy>& tenancies);

}  // namespace tape::detail
