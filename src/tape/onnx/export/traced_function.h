// The user's function, as a graph at any batch sizes.
#pragma once

#include "tape/api/transforms.h"
#include "tape/onnx/export/formula.h"

namespace tape::detail::exporter {

class TracedFunction {
 public:
  // With `dynamic_batch`, the inputs whose examples have one extent on axis 0 make a group.
  TracedFunction(const MultiFunction& function, const Tensors& examples, bool dynamic_batch);

  // Gives an input a group of its own if the function lets it vary alone, up to so many groups.
  void split_groups(std::size_t most);

  const BatchSizes& example_sizes() const { return example_sizes_; }
  std::optional<std::size_t> group_of(std::size_t input) const { return groups_[input]; }
  // One of each group.
  std::vector<std::size_t> sized_inputs() const;

  struct Result {
    std::optional<OnnxGraph> graph;      // none if the function itself throws at these sizes
    std::string complaint{};             // "at batch size 3 the function throws ..."
    std::int64_t computed_elements = 0;  // by ops on constants, which a trace does run
  };
  // The first call, whose errors pass. It lets the function make the variables that it makes on first use.
  OnnxGraph at_examples() const;
  Result at(const BatchSizes& sizes) const;

 private:
  const MultiFunction& function_;
  const Tensors& examples_;
  BatchSizes example_sizes_;
  std::vector<std::optional<std::size_t>> groups_;
};

}  // namespace tape::detail::exporter
