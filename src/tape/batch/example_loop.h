// Calls a custom op's function inside the thread's vmaps.
//
// The function starts on all the examples at once. If it then reads a mapped value on the host, or assigns a
// variable, the levels narrow to their first example, and that call goes on as the first of a loop. So
// nothing is thrown through the function, and it runs either once, or exactly once for each example.
#pragma once

#include <vector>

#include "tape/api/transforms.h"
#include "tape/batch/batcher.h"

namespace tape::detail {

class ExampleLoop : Pinned {
 public:
  ExampleLoop();
  ~ExampleLoop() { widen_levels(); }

  Tensors call(const MultiFunction& function, const Tensors& inputs);
  // After a loop, the results are known only to the observers outside the levels. This says whether one
  // inside had seen how the first example got result i.
  bool is_hidden_from(const Observer& observer, std::size_t i) const;
  bool has_looped() const { return begun_; }

  void begin();
  // Whether one of the levels is a Jacobian's.
  bool serves_jacobian() const;
  void note_outer_write(const Variable& state, Tensor& handle) { written_.emplace_back(state, &handle); }
  // Of state that the mapped function has made.
  void note_inner_write(const Variable& state);

 private:
  struct Covered {
    Batcher* batcher;
    ExampleLoop* earlier;
  };

  void go_to(std::int64_t example) const;
  void widen_levels();
  Tensor joined_result(const std::vector<Tensors>& results, std::size_t i, const Dims& sizes) const;

  SmallVector<Covered, 2> levels_;  // the innermost first
  std::uint64_t first_identity_ = highest_identity();
  std::vector<std::pair<Variable, Tensor*>> written_;
  Tensors first_results_;
  bool begun_ = false, wrote_inner_state_ = false;
};

// Tells the thread's levels that a user's rule is not to be transposed. Says whether one of them is a trial,
// which then has its answer.
bool note_opaque_rule();

}  // namespace tape::detail
