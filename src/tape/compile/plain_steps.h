// Steps that run one op, or one of a backend's own kernels, on any device.
#pragma once

#include "tape/compile/schedule.h"

namespace tape::detail {

using BufferViews = std::vector<BufferView>;
using StepBody = std::function<void(const Inputs& in, Views out)>;

// The inputs that `body` gets are not its to keep.
Step plain_step(const char* name, BufferViews inputs, BufferViews outputs, StepBody body);
// Each input to the output at its position, which may be strided.
Step copy_step(BufferViews from, BufferViews to);
Step op_step(const Schedule& schedule, const Operation& operation, BufferViews inputs, BufferViews outputs);
// `given` tells, for each result of the function, whether it is among the outputs.
Step call_step(const Program::Function& function, BufferViews inputs, BufferViews outputs, std::vector<bool> given);
// The inputs are the base, its rows, the source and its picks.
Step gathered_scatter_step(const Schedule& schedule, Combine combine, const Site& gather, BufferViews inputs, const BufferView& out);

}  // namespace tape::detail
