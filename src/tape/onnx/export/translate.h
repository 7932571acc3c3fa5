// From a Program to ONNX's ops.
#pragma once

#include "tape/onnx/export/onnx_graph.h"
#include "tape/program/program.h"

namespace tape::detail::exporter {

// A pruned graph. It refuses a program that writes state, or whose results need an op with no mapping.
OnnxGraph translate(const Program& program);

bool has_mapping(std::string_view primitive);

}  // namespace tape::detail::exporter
