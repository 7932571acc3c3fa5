// Graphs from many batch sizes, laid over each other to give one that serves them all.
#pragma once

#include <map>
#include <unordered_map>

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

class Overlay : Pinned {
 public:
  Overlay(const BatchSizes& sizes, OnnxGraph graph);

  // It refuses a graph whose nodes are not those of the first.
  void add(const BatchSizes& sizes, const OnnxGraph& graph);
  // For the sizes at which ops take shortcuts. The formulas heed such a graph only if they can.
  void add_if_alike(const BatchSizes& sizes, const OnnxGraph& graph);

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
    std::vector<std::uint32_t> seen{};  // for each node, in seen_
  };
  struct Varying {
    Extents extents;
    std::vector<Formula> elements{};  // of a constant: each of them, or one for all
  };

  NodeId first_unlike_node(const OnnxGraph& graph) const;
  void add_sample(const BatchSizes& sizes, const OnnxGraph& graph, bool is_optional);
  std::uint32_t number_of(const OnnxNode& node);
  std::optional<Formula> fit_number(const std::vector<std::optional<Exact>>& values, DType dtype) const;
  Varying fit_node(const OnnxNode& node, const std::vector<std::uint32_t>& numbers) const;
  std::vector<Formula> fit_elements(const std::vector<Seen>& seen, DType dtype) const;
  Extents extents_of(NodeId id) const;
  Value plainer_layout(Value x) const;
  static Value write_constant(Value constant, const Varying& varying, const Values& sizes);

  OnnxGraph graph_;
  std::vector<Sample> samples_;
  // Few nodes are unlike all others, so each shape and constant is kept once, and each history fitted once.
  std::vector<Seen> seen_;
  std::unordered_map<std::string, std::uint32_t> seen_numbers_;
  std::map<std::vector<std::uint32_t>, Varying> by_history_;
  std::vector<const Varying*> varying_;  // for each node; null if it is the same throughout
};

}  // namespace tape::detail::exporter
