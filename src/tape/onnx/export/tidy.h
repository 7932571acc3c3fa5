// Passes that make a pruned graph what a runtime expects to see.
#pragma once

#include "tape/onnx/export/onnx_graph.h"

namespace tape::detail::exporter {

// Gives convolutions, products and normalisations their scales and biases.
void fuse_affine_ops(OnnxGraph& graph);
// Moves each Transpose to NHWC behind the ops that follow it, until it meets its inverse.
void keep_channels_first(OnnxGraph& graph);
void merge_equal_nodes(OnnxGraph& graph);

}  // namespace tape::detail::exporter
