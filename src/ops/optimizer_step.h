#pragma once

#include "ops/support.h"
#include "tape/api/optim.h"

namespace tape::detail {

// One step of a stock optimizer, as one op. It replaces the update's weight and slots, and takes no memory if
// their buffers can be reused and the gradient is dense. The learning rate and the step are float64, on the
// host.
void fused_step(const UpdateSettings& settings, optim::Update& update);

}  // namespace tape::detail
