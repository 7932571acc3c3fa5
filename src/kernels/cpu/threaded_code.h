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
struct ChainStep {
  enum class Form : std::uint8_t {
    load,
    store,
    running_first,  // the op of the running value, and of the operand if it takes two
    running_second,
    stop
  };
  Handler handler;
  std::uint32_t operand;  // its place in a table of pointers
  std::int32_t mask;      // of the position: 0 for an operand that is one block of equal elements
};
// For a range of bytes whose length is a multiple of longest_chain_block.
using ChainLoop = void (*)(const ChainStep* steps, std::byte* const* operands, std::int64_t first,
                           std::int64_t last);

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
