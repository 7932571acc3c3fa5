// What the rest of the engine asks of a vmap. batch/batcher.h is the other side.
#pragma once

#include "tape/core/mapped.h"
#include "tape/dispatch/observer.h"

namespace tape::detail {

// A thread's stay inside one level. Observers that were made inside see ops on one example, and the others
// those on all.
class Mapper {
 public:
  const std::shared_ptr<MapLevel>& level() const { return level_; }
  Mapper* outer() const { return outer_mapper_; }

  virtual TensorList run(OpRef op, const Inputs& inputs, std::span<const TensorSpec> outputs) = 0;
  // Throws TraceError, unless the code that reads can be run once for each example.
  virtual Tensor example_for_host(const Tensor& mapped) = 0;

 protected:
  explicit Mapper(std::shared_ptr<MapLevel> level) : level_(std::move(level)) {}
  ~Mapper() = default;

 private:
  std::shared_ptr<MapLevel> level_;
  Mapper* outer_mapper_ = this_thread.mapper;
  ScopedValue<Mapper*> installed_mapper_{this_thread.mapper, this};
};

// The innermost that maps one of these, of which some are mapped. Throws TraceError if its vmap has ended.
Mapper& mapper_of(Views tensors);

// Throws TraceError if the observer cannot know x, because it is outside the vmap that maps x.
void require_inside_vmap(const Observer& observer, const TensorImpl& x);

}  // namespace tape::detail
