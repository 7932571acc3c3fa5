// What Model::run() changes in the two ops that have a mode of training, and the update of batch statistics.
#pragma once

#include "tape/onnx/import/plan.h"

namespace tape::detail::importer {

// Gives those steps their modal kernels. The plan must have its variables.
void bind_modes(Plan& plan, bool updates_batch_statistics);

}  // namespace tape::detail::importer
