#pragma once

#include "tape/onnx/import/plan.h"

namespace tape::detail::importer {

// The file's order, but that no step comes before one that it reads from. A cycle is refused.
std::vector<Step> in_running_order(std::vector<Step> steps);

}  // namespace tape::detail::importer
