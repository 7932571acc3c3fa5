// Makes a Program by calling a function with tensors that have no elements.
#pragma once

#include <optional>

#include "tape/dispatch/interceptor.h"
#include "tape/program/interpret.h"

namespace tape::detail {

struct Trace {
  std::shared_ptr<const Program> program;
  // A user's function needs real values, so the program has been run up to the last one. The call in progress
  // must go on from there.
  std::optional<Interpreter> begun;
  bool makes_state = false;  // which outlives the call, so the next call may not do the same
  // Only the function itself can do it: check its numerics, or take a custom op's state through a recompute.
  bool needs_function = false;
};

enum class Purpose : std::uint8_t {
  running,
  // For another runtime. Every op on constants is a node, whatever its size, and has its value in `folded`.
  // A user's function is refused, so the arguments' elements are never read.
  exporting
};

// It leaves all settings as they were. What `begun` has written is part of the thread's Transaction. `where`
// is blamed if no op can be.
Trace trace(const std::function<TensorList(const TensorList&)>& function, std::span<const Tensor> arguments,
            Location where, Purpose purpose = Purpose::running);

}  // namespace tape::detail
