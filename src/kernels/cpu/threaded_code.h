// The two interpreters of compiled programs. In both, a step ends by calling the next step's handler, with
// its result as an argument. An optimiser makes those calls jumps, so the result stays in registers.
#pragma once

#include "tape/core/backend.h"
#include "tape/core/fusion.h"

namespace tape::detail::cpu {

// Its true type depends on the instruction set.
using Handler = void (*)();

// Chains: elementwise ops on a running value, a block of it at a time.
inline constexpr std::int64_t longest_chain_block = 512;  // in bytes
// A block is one run, or a piece each of a few rows, so that rows with gaps between them need no packing.
enum class ChainWalk : std::uint8_t { flat, by_rows };
inline constexpr std::int64_t rows_in_chain_block = 4;
inline constexpr std::int64_t longest_chain_row = longest_chain_block / rows_in_chain_block;
struct ChainStep {
  enum class Form : std::uint8_t {
    load,
    store,
    running_first,  // the op of the running value, and of the operand if it takes two
    running_second,
    stop
  };
  // To save jumps, the handlers of the commonest ops can also do the step that loads before them, and the one
  // that stores after.
  struct Task {
    Form form;
    ElementOp op{};
    bool loads = false, stores = false;
  };

  Handler handler;
  std::uint32_t operand;  // its place in a table of pointers
  std::int32_t mask;      // of the position: 0 for an operand that is one block
  std::int64_t row_step;  // in bytes
};
// For the bytes from `first` to `last` of each row. A flat walk has one row, of whole longest blocks. A walk
// by rows has whole blocks of them, at least longest_chain_row wide, and the last block of each may overlap
// the one before.
using ChainLoop = void (*)(const ChainStep* steps, std::byte* const* operands, std::int64_t rows,
                           std::int64_t first, std::int64_t last);

// SmallCode. This is an instruction whose form, op and dtype have become the number of an entry.
struct SmallStep {
  std::uint16_t entry;
  std::uint16_t count;
  std::uint32_t out, a, b, c;
};
struct SmallEntry {
  Handler handler;
  ElementLoop loop = nullptr;
};
struct SmallContext {
  const SmallEntry* entries;
  BufferTable buffers;
  const std::uint32_t* lists;
};
// Which input is the whole result of the step before, if both are on one scalar or on one vector.
enum class Passed : std::uint8_t { none, first, second };
// Runs up to a stop, and gives that.
using SmallRun = const SmallStep* (*)(const SmallStep* first, std::byte* registers,
                                      const SmallContext& context);

}  // namespace tape::detail::cpu
