// Steps that run one op, or one of a backend's own kernels, on any device.
#pragma once

#include "tape/compile/schedule.h"

namespace tape::detail {

using BufferViews = SmallVector<const BufferView*, 6>;

// Steps that differ only in their buffers share the rest, so a long program stays in the caches.
class PlainSteps {
 public:
  // With `undoes_scatters`, a scatter's step tells what it overwrites.
  PlainSteps(const Schedule& schedule, bool undoes_scatters)
      : schedule_(schedule), undoes_scatters_(undoes_scatters) {}

  // Each input to the output at its position, which may be strided.
  Step copy(const BufferViews& from, const BufferViews& to);
  Step op(const Operation& operation, const BufferViews& inputs, const BufferViews& outputs);
  // A Concat or a Pad, which is also those copies.
  Step assemble(const Operation& operation, const BufferViews& inputs, const BufferView& whole,
                const BufferViews& from, const BufferViews& to);
  // `given` tells, for each result of the function, whether it is among the outputs.
  Step call(const Program::Function& function, const BufferViews& inputs, const BufferViews& outputs,
            const std::vector<bool>& given);
  // The rows that a gather picks of `source_rows`, and those of `target_rows` that a scatter adds them to.
  Step list_edges(const Site& gather, std::int64_t source_rows, std::int64_t target_rows,
                  const BufferViews& indices, const BufferView& list);
  // The inputs are the base, the source and the list.
  Step add_along_edges(Combine combine, const BufferViews& inputs, const BufferView& out);

  // The inputs that it gets are not its to keep.
  using Body = std::function<void(const Inputs& in, Views out)>;
  struct Plan {
    std::vector<View> views;  // the inputs, then the outputs
    std::size_t input_count;
    Body body;
  };

 private:
  // Steps with the same `sharing`, unless that is null, have the same body.
  template <class MakeBody>
  Step make(const char* name, const void* sharing, const BufferViews& inputs, const BufferViews& outputs,
            const MakeBody& body);
  void offer_reuse(const BufferViews& inputs, std::size_t input, const BufferView& out, Step& step) const;

  const Schedule& schedule_;
  bool undoes_scatters_;
  std::vector<std::pair<const void*, std::shared_ptr<const Plan>>> plans_;
  IdTable plans_by_views_;
};

}  // namespace tape::detail
