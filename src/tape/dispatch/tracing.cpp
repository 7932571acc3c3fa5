#include "tape/dispatch/tracing.h"

#include "tape/api/trace_error.h"
#include "tape/core/fail.h"

namespace tape::detail {

TensorList run_kernel(OpRef op, const Inputs& inputs, std::span<const TensorSpec> outputs) {
  for (const View* input : inputs.views()) require_elements(*input);
  if (op.type->run != nullptr) return {op.type->run(op.attributes, inputs, outputs[0])};
  return op.type->run_several(op.attributes, inputs, {outputs.data(), outputs.data() + outputs.size()});
}

void require_inside_trace(const Tracker& observer) {
  if (this_thread.tracer != nullptr && observer.birth() <= this_thread.tracer->newest_outer_birth()) {
    fail<TraceError>(
        "a compiled function cannot use a tape or an accumulator that was made outside it; make it inside, "
        "or "
        "use it after the call");
  }
}

}  // namespace tape::detail
