// All of a LoopNest's kernel that does not depend on where the operands are.
#pragma once

#include "kernels/cpu/tile_code.h"
#include "kernels/cpu/tile_totals.h"

namespace tape::detail::cpu {

// A small load that is read many times over, with gaps along the columns. A copy that has none is read
// instead.
struct StagedLoad {
  std::size_t index;
  View from, to;
  std::int64_t offset;  // among all such copies
};

struct LoopPlan {
  explicit LoopPlan(LoopNest nest);

  std::int64_t staged_bytes = 0;
  std::vector<StagedLoad> staged;
  LoopTiles tiles;
  std::int64_t sum_bytes;  // of one total's sums for a tile
  TileCode code;
  std::vector<TileTotal> totals;
  std::int64_t work;                     // as parallel_for() counts it
  std::size_t load_count, walked_count;  // the stores are walked too
};

}  // namespace tape::detail::cpu
