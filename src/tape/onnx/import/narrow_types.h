// Follows, through a graph, the types that tensors lack and hold in a wider one.
#pragma once

#include "tape/onnx/import/plan.h"

namespace tape::detail::importer {

// Arithmetic on a widened integer would not wrap where the model's own type does, so it is refused.
void follow_narrow_types(const Step& step, std::vector<NarrowType>& narrow);

}  // namespace tape::detail::importer
