// While one lives, its thread is inside a level: each op on mapped tensors runs at once, by its batching
// rule.
#pragma once

#include <optional>

#include "tape/batch/mapped_state.h"
#include "tape/dispatch/mapping.h"
#include "tape/dispatch/observer.h"

namespace tape::detail {

class Batcher final : public Mapper {
 public:
  explicit Batcher(std::shared_ptr<MapLevel> level) : Mapper(std::move(level)) {}

  // Every Mapper is one of these.
  static Batcher* innermost() { return static_cast<Batcher*>(this_thread.mapper); }
  Batcher* outer_batcher() const { return static_cast<Batcher*>(outer()); }

  bool maps(const Tensor& x) const { return x.defined() && is_mapped_by(*level(), impl_of(x)); }
  // Whether an ExampleLoop has narrowed the level to one example.
  bool is_at_example() const { return example_.has_value(); }
  // Of the user's function that is running, if any.
  ExampleLoop* loop() const { return loop_; }
  // "the function of the vmap at train.cpp:12"
  std::string function_text() const;

  // While one lives, the thread is outside the level, and what was made inside is deaf.
  class Outside {
   public:
    explicit Outside(const Batcher& batcher);

   private:
    PausedObservers inner_;
    ScopedValue<Mapper*> mapper_;
    ScopedValue<Interceptor*> interceptor_;
  };
  // What x is outside the level: all its examples, or the present one. Only while Outside.
  Tensor seen_from_outside(const TensorImpl& x) const;

 private:
  friend class ExampleLoop;

  TensorList run(OpRef op, const Inputs& inputs, std::span<const TensorSpec> outputs) override;
  TensorList run_on_example(OpRef op, const Inputs& inputs) const;
  Tensor example_for_host(const Tensor& mapped) override;

  int outer_unrecorded_ = this_thread.unrecorded;
  ExampleLoop* loop_ = nullptr;
  std::optional<std::int64_t> example_;
  MappedState state_{*this};
};

// The examples of x along axis 0, which are all the same if the level does not map it.
Tensor examples_of(const MapLevel& level, const Tensor& x);

}  // namespace tape::detail
