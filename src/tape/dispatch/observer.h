// Whoever wants to know of this thread's ops and variable reads: tapes and forward accumulators.
#pragma once

#include <span>

#include "tape/dispatch/birthplace.h"
#include "tape/dispatch/op.h"

namespace tape::detail {

struct OpCall {
  OpRef op;
  const Inputs& inputs;
  std::span<const TensorSpec> outputs;
  std::uint64_t small_key = 0;  // of the one output, where that is known beforehand

  bool differentiable() const {
    const auto is_real = [](const TensorSpec& spec) { return is_float(spec.dtype); };
    return op.type->rule_class != RuleClass::not_differentiable && std::ranges::any_of(outputs, is_real);
  }
};

// Every Tracker is one of these.
class Observer : public Tracker {
 public:
  // Before the op runs. Taking a handle to an input keeps its buffer from being reused. The record, if any,
  // has one use, and the op's float outputs are tagged with it. If the op throws, that use is dropped.
  virtual Record* begin_op(const OpCall& call) = 0;
  // Follows a begin_op() that gave a record, if the op has several outputs.
  virtual void note_outputs(Record* /*record*/, std::span<const Tensor> /*outputs*/) {}
  // Only for an observer that runs_ops(): exactly one of these follows a begin_op() that gave a record.
  virtual void finish_op(OpRef /*op*/, Record* /*record*/, std::span<const Tensor> /*outputs*/) {}
  virtual void cancel_op() noexcept {}
  // The record that a read of the variable is tagged with, if any.
  virtual Record* variable_read(const Variable& variable) = 0;
  virtual bool tracks(const TensorImpl& tensor) const = 0;

  // Whether it answers an op with ops of its own, as an accumulator does.
  bool runs_ops() const { return runs_ops_; }
  bool is_inside(const MapLevel& level) const { return birthplace_.is_inside(level); }

 protected:
  explicit Observer(bool runs_ops) : runs_ops_(runs_ops) {}

 private:
  bool runs_ops_;
  Birthplace birthplace_;
};

// Oldest first, paused ones included.
template <class Body>
void for_each_observer(Body body) {
  for (Tracker* tracker = this_thread.trackers; tracker != nullptr; tracker = tracker->next())
    body(static_cast<Observer&>(*tracker));
}

// Pauses some of the observers that the thread has now.
class PausedObservers : Pinned {
 public:
  template <class Predicate>
  explicit PausedObservers(Predicate pauses) {
    for_each_observer([&](const Observer& observer) {
      if (pauses(observer)) births_.push_back(observer.birth());
    });
    for_each_observer([&](Observer& observer) {
      if (std::ranges::count(births_, observer.birth()) > 0) observer.pause();
    });
  }
  ~PausedObservers();

 private:
  SmallVector<std::uint64_t, 4> births_;
};

// Whether an op on this tensor would be recorded now.
bool is_tracked(const Tensor& tensor);

// Tags a new tensor as a read of the variable, for the observers that were made after `born_after`.
void tag_variable_read(const Variable& variable, const Tensor& read, std::uint64_t born_after = 0);

}  // namespace tape::detail
