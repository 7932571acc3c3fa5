// What the rest of the engine tells a trace. program/trace.cpp is the other side.
#pragma once

#include <functional>
#include <memory>

#include "tape/api/transforms.h"
#include "tape/dispatch/op.h"

namespace tape::detail {

// Takes the place of this thread's kernels. It is beneath the observers, so tapes work on top of it
// unchanged.
class OpRunner {
 public:
  virtual TensorList run(OpRef op, const Inputs& inputs, std::span<const TensorSpec> outputs) = 0;

 protected:
  ~OpRunner() = default;
};

// Calls the kernel, whatever runner the thread has.
TensorList run_kernel(OpRef op, const Inputs& inputs, std::span<const TensorSpec> outputs);

class Tracer {
 public:
  // The observers that were born up to this are outside the trace.
  virtual std::uint64_t newest_outer_birth() const = 0;
  // If so, the ops should not change with the sizes merely to save time or memory.
  virtual bool exports() const = 0;
  virtual void note_new_state(const Variable& state) = 0;
  virtual void note_numerics_check() = 0;
  // The program is valid while `unchanged` holds, or once `owner` is gone. A setting's first note counts.
  virtual void note_setting(const void* setting, std::weak_ptr<const void> owner,
                            std::function<bool()> unchanged) = 0;
  virtual void note_change(std::function<void()> undo, std::function<void()> redo) = 0;
  // Makes a user's function part of the program, to be called with real tensors on every run.
  virtual Tensors call(const MultiFunction& function, const Tensors& inputs) = 0;
  // detached(), for a tensor that gradients around the program must still reach.
  virtual Tensor hide(const Tensor& x) = 0;

  // The two runs of a recompute. They nest.
  enum class Run : std::uint8_t { first, second };
  virtual void begin_run(Run run) = 0;
  virtual void end_run() = 0;

 protected:
  ~Tracer() = default;
};

inline bool is_exporting() { return this_thread.tracer != nullptr && this_thread.tracer->exports(); }

// For what steers C++ code and may change between calls, such as a trainable flag. It comes before each read
// or write of `setting`, which is part of what `owner` points to.
template <class Owner, class Setting, class Read = std::identity>
void depend_on(const Owner& owner, const Setting& setting, Read read = {}) {
  if (this_thread.tracer == nullptr) [[likely]]
    return;
  this_thread.tracer->note_setting(&setting, owner,
                                   [&setting, read, seen = read(setting)] { return read(setting) == seen; });
}

// Comes before `set(owner, to)` replaces `from`. The program then makes the change on each call.
template <class Owner, class Value, class Set>
void note_change(std::weak_ptr<Owner> owner, const Value& from, const Value& to, Set set) {
  if (this_thread.tracer == nullptr || owner.expired()) return;
  const auto setter = [&](const Value& value) {
    return [=] {
      if (const std::shared_ptr<Owner> alive = owner.lock()) set(alive, value);
    };
  };
  this_thread.tracer->note_change(setter(from), setter(to));
}

// A tape or an accumulator from outside would be used in the trace alone, and not on later calls.
void require_inside_trace(const Tracker& observer);

}  // namespace tape::detail
