#pragma once

#include "tape/autodiff/recorder.h"

namespace tape::detail {

// One backward pass for each element of the target, or of one example if `batched`.
Tensor jacobian_by_rows(Recorder& tape, const Tensor& target, const Source& source, bool batched,
                        Unconnected unconnected);

}  // namespace tape::detail
