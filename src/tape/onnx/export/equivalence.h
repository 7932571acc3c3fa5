#pragma once

#include "tape/onnx/export/onnx_graph.h"

namespace tape::detail::exporter {

// True only if two pruned graphs surely compute the same. It sees through the nodes that, at their shapes,
// just reshape, and through all that leads to an empty tensor.
bool give_same_results(const OnnxGraph& a, const OnnxGraph& b);

}  // namespace tape::detail::exporter
