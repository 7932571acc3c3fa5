#pragma once

#include "tape/onnx/import/op.h"

namespace tape::detail::importer {

// Conv itself, for the ops that have its attributes.
Kernel build_conv(NodeReader& node);

}  // namespace tape::detail::importer
