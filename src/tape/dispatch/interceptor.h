#pragma once

#include "tape/api/random.h"
#include "tape/api/variable.h"

namespace tape::detail {

// Stands between a user's function and all that is mutable, so that the function can be run again, or tried
// out, without effect. It is installed in this_thread.interceptor.
class StateInterceptor : Pinned {
 public:
  // What Variable::value() returns.
  virtual Tensor read(const Variable& variable) = 0;
  // False makes an assignment do nothing, once its arguments are checked.
  virtual bool allows_write(const Variable& variable) = 0;
  // The state that a random op uses. It may move the generator on.
  virtual RngState draw(RngState& generator) = 0;
  // The interceptor for the rules of an accumulator that was made at `birth`, or null.
  virtual StateInterceptor* for_rules_of(std::uint64_t /*birth*/) { return this; }

 protected:
  ~StateInterceptor() = default;
};

// The same three through `interceptor`, or directly if that is null.
Tensor read_through(StateInterceptor* interceptor, const Variable& variable);
inline bool write_allowed(StateInterceptor* interceptor, const Variable& variable) {
  return interceptor == nullptr || interceptor->allows_write(variable);
}
inline RngState draw_through(StateInterceptor* interceptor, RngState& generator) {
  return interceptor != nullptr ? interceptor->draw(generator) : RngState{generator.key, generator.draws++};
}

}  // namespace tape::detail
