// While one lives, its thread is inside a level: each op on mapped tensors runs at once, by its batching rule.
#pragma once

#include <optional>
#include <unordered_map>

#include "tape/dispatch/interceptor.h"
#include "tape/dispatch/mapping.h"
#include "tape/dispatch/observer.h"

namespace tape::detail {

class ExampleLoop;

class Batcher final : public Mapper, Interceptor {
 public:
  explicit Batcher(std::shared_ptr<MapLevel> level) : Mapper(std::move(level)) {}

  // Every Mapper is one of these.
  static Batcher* innermost() { return static_cast<Batcher*>(this_thread.mapper); }
  Batcher* outer_batcher() const { return static_cast<Batcher*>(outer()); }

  bool maps(const Tensor& x) const { return x.defined() && is_mapped_by(*level(), impl_of(x)); }
  // Whether an ExampleLoop has narrowed the level to one example.
  bool is_at_example() const { return example_.has_value(); }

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

  // Each example draws from a child of a generator, which itself moves on by one draw.
  struct Children {
    Tensor positions;
    bool parent_moved = false;
  };

  TensorList run(OpRef op, const Inputs& inputs, std::span<const TensorSpec> outputs) override;
  TensorList run_on_example(OpRef op, const Inputs& inputs) const;
  Tensor example_for_host(const Tensor& mapped) override;

  Tensor read(const Variable& state, Reading reading) override;
  Tensor& claim(const Variable& state) override;
  Interceptor* for_rules_of(std::uint64_t birth) override { return unless_outside(birth); }
  bool is_outer(const Variable& state) const { return Access::cell(state).identity < first_identity_; }
  bool is_split(const Variable& state) const;
  Tensor children_of(const Variable& generator, Reading reading);
  Children& kept_children(const Variable& generator);

  std::uint64_t first_identity_ = highest_identity();
  int outer_unrecorded_ = this_thread.unrecorded;
  std::unordered_map<std::uint64_t, Children> children_;  // by the generator's identity
  ExampleLoop* loop_ = nullptr;
  std::optional<std::int64_t> example_;
};

// The examples of x along axis 0, which are all the same if the level does not map it.
Tensor examples_of(const MapLevel& level, const Tensor& x);

}  // namespace tape::detail
