// Follows, through a graph, the types that tensors lack and hold in a wider one.
#pragma once

#include "tape/onnx/import/plan.h"

namespace tape::detail::importer {

// Notes the types of a built-in step's outputs, and makes its arithmetic wrap where the model's own type
// does.
void follow_narrow_types(Step& step, const NodeReader& reader, std::vector<NarrowType>& narrow);

}  // namespace tape::detail::importer
