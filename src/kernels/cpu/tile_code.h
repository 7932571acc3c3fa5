// What is done to each tile of a LoopNest. Values pass through slots that stay in the first-level cache, and
// runs of light ops keep theirs in registers.
#pragma once

#include "kernels/cpu/loop_tiles.h"
#include "kernels/cpu/simd.h"

namespace tape::detail::cpu {

struct TileCode {
  struct Action {
    enum class Kind : std::uint8_t {
      locate,     // the value is the operand's tile, where it lies
      pack,       // the operand's tile is copied to the value's slot
      pack_once,  // the same, unless the slot has it from the tile before
      repeat,     // the slot gets one block of the operand's one element
      loop,
      chain,  // from the link `index` on
      chain_by_rows,
      store,
      total
    };
    Kind kind;
    std::uint8_t element_bytes = 0;
    std::uint32_t value = 0;
    std::uint32_t index = 0;  // of the operand, the link or the total
    ElementLoop loop = nullptr;
    ChainLoop chain = nullptr;
    std::array<std::uint32_t, 3> inputs{};
  };
  // A ChainStep for the end of a tile, which is shorter than a block.
  struct Link {
    ChainStep::Form form;
    ElementLoop loop;
  };

  TileCode(const LoopNest& nest, const LoopTiles& tiles, std::int64_t slot_bytes);

  std::vector<Action> actions;
  std::vector<ChainStep> steps;
  std::vector<Link> links;          // one for each step
  std::vector<std::int64_t> slots;  // the offset of each value's slot, if it has one
  std::int64_t scratch_bytes = 0;
  bool streams = false;
  bool overlaps = false;  // whether some elements are made twice, so that no store may overwrite a load
};

}  // namespace tape::detail::cpu
