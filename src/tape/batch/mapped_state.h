// What a mapped function may do to state. Nothing further out in the chain ever sees a mapped value.
//
//   State from outside    is read as it is, and cannot be assigned, except by a custom op that is looped.
//   A generator outside   gives each example a child to draw from, and itself moves on by one draw. In a
//                         Jacobian it is like other state, because a rule may be repeating the function's
//                         draws.
//   State made inside     may differ between the examples, so its value is kept here until the function ends.
#pragma once

#include <unordered_map>

#include "tape/dispatch/interceptor.h"

namespace tape::detail {

class Batcher;
class ExampleLoop;

class MappedState final : public Interceptor {
 public:
  explicit MappedState(const Batcher& batcher) : batcher_(batcher) {}
  ~MappedState();

  using Interceptor::next_in_chain;
  Tensor read(const Variable& state, Reading reading) override;
  Tensor& claim(const Variable& state) override;
  Interceptor* for_rules_of(std::uint64_t birth) override { return unless_outside(birth); }

 private:
  struct Children {
    Tensor positions;
    bool parent_moved = false;
  };
  struct Kept {
    Variable state;
    Tensor value;
    Tensor* outside;  // takes a last value that is not mapped
  };

  bool is_born_mapped(const Variable& state) const;
  bool is_inner(const Variable& state) const;
  bool is_split(const Variable& state) const;
  Tensor children_of(const Variable& generator, Reading reading);
  Children& kept_children(const Variable& generator);
  Tensor& claim_children(const Variable& generator);
  Kept& keep(const Variable& state);

  const Batcher& batcher_;
  // Both by the state's identity.
  std::unordered_map<std::uint64_t, Children> children_;
  std::unordered_map<std::uint64_t, Kept> kept_;
};

}  // namespace tape::detail
