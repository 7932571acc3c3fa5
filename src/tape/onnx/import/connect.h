// From names to numbered values: scopes, calls of functions, and the order of the steps.
#pragma once

#include "tape/onnx/import/plan.h"

namespace tape::detail::importer {

struct ConnectedGraph {
  Block main;  // only the steps that hand on a function's results have a kernel
  std::size_t value_count = 0;
  // Once each, also if a function that has one is called twice. The main graph's come first.
  std::vector<std::pair<Initializer, ValueId>> initializers;
};

ConnectedGraph connect(const Graph& graph);

}  // namespace tape::detail::importer
