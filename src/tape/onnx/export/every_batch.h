// Chooses the batch sizes to trace, and makes of their graphs one that is right at all of them.
#pragma once

#include "tape/onnx/export/overlay.h"
#include "tape/onnx/export/traced_function.h"

namespace tape::detail::exporter {

struct SpecialCase;

struct BatchedGraph {
  OnnxGraph general;
  std::vector<Extents> output_extents;
  std::vector<SpecialCase> special_cases;  // the first that applies takes the general graph's place
};

// A size of 0 or 1 at which the function has other ops.
struct SpecialCase {
  std::size_t input;
  std::int64_t size;
  BatchedGraph graph;
};

// Settles the groups, and gives those whose size the function lets vary. It refuses if there are groups and
// none may.
std::vector<std::size_t> free_groups(TracedFunction& function);
BatchedGraph for_every_batch(const TracedFunction& function, OnnxGraph at_examples,
                             const std::vector<std::size_t>& free);

}  // namespace tape::detail::exporter
