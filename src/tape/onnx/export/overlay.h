// Graphs from many batch sizes, laid over each other to give one that serves them all.
#pragma once

#include <map>

#include "tape/onnx/export/formula.h"

namespace tape::detail::exporter {

// Of one axis. It is empty if it follows the batch in no known way, which only matters if an op must be told
// it.
using Extent = std::optional<Formula>;
using Extents = std::vector<Extent>;

// "batch size 3", or "batch sizes [3, 5]"
std::string describe_sizes(const BatchSizes& sizes);
// Says what to do about it.
[[noreturn]] void refuse_dynamic_batch(std::string_view cause);

class Overlay {
 public:
  Overlay(BatchSizes sizes, OnnxGraph graph);

  // It refuses a graph whose nodes are not those of the first.
  void add(const BatchSizes& sizes, const OnnxGraph& graph);
  // For the sizes at which ops take shortcuts. The formulas heed such a graph only if they can.
  void add_if_alike(const BatchSizes& sizes, const OnnxGraph& graph);
  std::size_t count() const { return samples_.size(); }

  // Finds a formula for all that differs, or refuses. The rest may be called only after it.
  void fit();

  // Whether the formulas give this graph at these sizes, apart from nodes that there change no element.
  bool gives(const BatchSizes& sizes, const OnnxGraph& graph) const;
  std::vector<Extents> output_extents() const;
  // The graph that reads each group's size from the input with that index.
  OnnxGraph general_graph(std::span<const std::size_t> sized_inputs) const;

 private:
  struct Seen {
    Shape shape;
    Tensor value;  // of a constant
  };
  struct Sample {
    BatchSizes sizes;
    bool is_optional;
    std::map<NodeId, Seen> differences{};  // from the first
  };
  struct Varying {
    Extents extents;
    std::vector<Formula> elements{};  // of a constant: each of them, or one for all
  };

  NodeId first_unlike_node(const OnnxGraph& graph) const;
  void add_sample(const BatchSizes& sizes, const OnnxGraph& graph, bool is_optional);
  Seen seen_in(const Sample& sample, NodeId id) const;
  std::optional<Formula> fit_number(const std::vector<std::optional<Exact>>& values, DType dtype);
  Varying fit_node(NodeId id);
  std::vector<Formula> fit_elements(const std::vector<Seen>& seen, DType dtype);
  Extents extents_of(NodeId id) const;
  Value plainer_reshape(Value x) const;
  static Value write_constant(Value constant, const Varying& varying, const Values& sizes);

  OnnxGraph graph_;
  std::vector<Sample> samples_;
  std::map<NodeId, Varying> varying_;
  std::map<std::pair<DType, std::vector<std::optional<Exact>>>, std::optional<Formula>> fitted_;
};

}  // namespace tape::detail::exporter
