// The variables that a trace has met. Its reads and writes become nodes, and change nothing.
#pragma once

#include <deque>

#include "tape/dispatch/state.h"
#include "tape/program/node_writer.h"
#include "tape/program/traced_values.h"

namespace tape::detail {

class TracedState : Pinned {
 public:
  TracedState(Program& program, NodeWriter& nodes, TracedValues& values)
      : program_(program), nodes_(nodes), values_(values) {}

  Tensor read(const Variable& variable, Reading reading);
  Tensor& claim(const Variable& variable);
  void note_new(const Variable& variable);
  // Before nodes that run apart from the rest, and so must read the state for themselves.
  void forget();
  // Once the function has returned. Says whether it has made state that outlives it.
  bool finish();

 private:
  // A writer replaces the handle that it has claimed, and tells nobody. So a write becomes a node only when
  // something could see it.
  struct Cell {
    Tensor claimed;
    NodeId stored = no_node;  // what `claimed` stood for when the program last knew it
    Tensor last_read;
    bool stale = false;  // `claimed` must be read again
  };

  std::uint32_t index_of(const Variable& state);
  Tensor add_read(Role role, std::uint32_t index);
  void flush_write(std::uint32_t index);
  void flush_writes();

  Program& program_;
  NodeWriter& nodes_;
  TracedValues& values_;
  std::deque<Cell> cells_;
  std::unordered_map<std::uint64_t, std::uint32_t> indices_;  // by identity
  std::vector<std::uint32_t> claimed_;
};

}  // namespace tape::detail
