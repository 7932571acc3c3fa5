// Takes users' functions, and the ops that hold them, out of a vmap. A tape outside may run such an op's rule
// long after the vmap has ended. The rule then enters the level again, so what it captured is still good.
#pragma once

#include <optional>
#include <vector>

#include "tape/api/transforms.h"
#include "tape/batch/batcher.h"

namespace tape::detail {

// A level, and which inputs of a function it maps.
class Boundary {
 public:
  Boundary(std::shared_ptr<MapLevel> level, std::vector<bool> mapped)
      : level_(std::move(level)), mapped_(std::move(mapped)) {}
  Boundary(const Batcher& batcher, const Tensors& inputs);

  bool maps(std::size_t input) const { return mapped_[input]; }
  // For a function with more inputs, which are mapped.
  Boundary between(std::size_t before, std::size_t after) const;
  // The function on all the examples. Each result has them along axis 0.
  MultiFunction around(MultiFunction function) const;

 private:
  std::shared_ptr<MapLevel> level_;
  std::vector<bool> mapped_;
};

// Tracer::call(), from inside any vmaps.
Tensors call_in_program(const MultiFunction& function, const Tensors& inputs);

// One step outwards for an op: its inputs and outputs as they are outside the innermost level that maps any.
class Crossing : Pinned {
 public:
  Crossing(Batcher& batcher, const Tensors& inputs, const Tensors& outputs);
  static Batcher* level_of(const Tensors& inputs, const Tensors& outputs);
  // The outputs as they are inside.
  Tensors results() const;

  const Batcher::Outside outside;
  std::optional<Boundary> boundary;  // none if the level is at one example
  Tensors inputs, outputs;

 private:
  std::shared_ptr<MapLevel> level_;
};

// For an op whose outputs a user's function has made. They must be new tensors with no other handle.
template <BatchesRule Op>
void observe_call(const Op& op, const Tensors& inputs, Tensors& outputs) {
  Batcher* const batcher = Crossing::level_of(inputs, outputs);
  if (batcher != nullptr) {
    Crossing crossing(*batcher, inputs, outputs);
    observe_call(crossing.boundary ? op.batch(*crossing.boundary) : op, crossing.inputs, crossing.outputs);
    outputs = crossing.results();
  }
  observe_op({&op_type<Op>, &op}, InputList(inputs).inputs(), outputs,
             batcher != nullptr ? batcher->level().get() : nullptr);
}

}  // namespace tape::detail
