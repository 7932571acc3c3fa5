#pragma once

#include "tape/autodiff/recorder.h"

namespace tape::detail {

// Of the recorded target. If `batched`, there is one for each example along axis 0.
Tensor jacobian_on(Recorder& tape, const Tensor& target, const Source& source, bool batched,
                   Unconnected unconnected);

}  // namespace tape::detail
