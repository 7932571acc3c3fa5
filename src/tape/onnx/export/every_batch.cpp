#include "tape/onnx/export/every_batch.h"

#include <numeric>
#include <set>

#include "tape/core/fail.h"

namespace tape::detail::exporter {
namespace {

constexpr std::int64_t last_small_size = 33, largest_size = 1 << 20;
// Fewer would leave the formulas to chance.
constexpr std::size_t least_samples = 8;
// The sizes stop growing once the constants that a trace computes have grown by this much.
constexpr std::int64_t most_added_elements = 1 << 22;
// Each triples the traces at sizes 0 and 1.
constexpr std::size_t most_free_groups = 4;

// From 2 up, since at 0 and 1 ops take shortcuts. Some functions take only multiples of a size.
std::set<std::int64_t> usual_sizes(std::int64_t example) {
  std::set<std::int64_t> sizes = {50, 100, 200, 500, 1000, 10'000};
  for (std::int64_t size = 2; size <= last_small_size; ++size) sizes.insert(size);
  for (std::int64_t size = 64; size <= largest_size; size *= 2) sizes.insert({size, size + 1});
  for (std::int64_t times = 1; example > 1 && times <= std::int64_t{least_samples}; ++times)
    sizes.insert(checked_multiply(example, times));
  for (std::int64_t size = example; size > 1 && size <= largest_size; size *= 2) sizes.insert(size);
  return sizes;
}

// A trace that throws tells nothing of what its constants cost, so no size is far past one that has worked.
bool is_within_reach(std::int64_t size, std::int64_t largest_that_worked) {
  return size / 2 <= std::max(largest_that_worked, last_small_size);
}

bool agrees(const Extents& extents, const Shape& shape, const BatchSizes& sizes) {
  return std::ranges::equal(extents, shape, [&](const Extent& extent, std::int64_t found) {
    return !extent || extent->at(sizes) == static_cast<Exact>(found);
  });
}

// For the sizes that are those of `start`, apart from the free groups'.
class Generaliser {
 public:
  Generaliser(const TracedFunction& function, BatchSizes start, std::vector<std::size_t> free)
      : function_(function), start_(std::move(start)), free_(std::move(free)) {}

  BatchedGraph run(OnnxGraph at_start) {
    if (free_.empty()) {
      overlay_.emplace(start_, std::move(at_start));
    } else {
      for (const std::size_t group : free_) sweep(group);
      visit_all_large();
      note(start_, std::move(at_start));
      visit_corners(usual_, 0);
    }
    for (const auto& [sizes, graph] : corners_) overlay_->add_if_alike(sizes, graph);
    overlay_->fit();
    BatchedGraph result{overlay_->general_graph(function_.sized_inputs()), overlay_->output_extents(), {}};
    // Those with the fewest small sizes come first, since their cases cover others.
    std::ranges::sort(corners_, {}, [&](const auto& corner) {
      return std::pair(small_groups(corner.first).size(), corner.first);
    });
    for (auto& [sizes, graph] : corners_) {
      if (!is_special(result, sizes) && !overlay_->gives(sizes, graph))
        add_special_case(result, sizes, std::move(graph));
    }
    return result;
  }

 private:
  std::vector<std::size_t> small_groups(const BatchSizes& sizes) const {
    std::vector<std::size_t> groups = free_;
    std::erase_if(groups, [&](std::size_t group) { return sizes[group] > 1; });
    return groups;
  }

  void note(const BatchSizes& sizes, OnnxGraph graph) {
    if (!small_groups(sizes).empty()) {
      corners_.emplace_back(sizes, std::move(graph));
    } else if (overlay_) {
      overlay_->add(sizes, graph);
    } else {
      overlay_.emplace(usual_ = sizes, std::move(graph));
    }
  }

  // The other groups change too, out of step, so that a product of sizes is told from a sum.
  std::pair<BatchSizes, TracedFunction::Result> trace_with(std::size_t group, std::int64_t size,
                                                           std::int64_t turn) const {
    BatchSizes sizes = start_;
    for (const std::size_t other : free_)
      sizes[other] =
          other == group ? size : 2 + (turn * turn + 7 * turn * static_cast<std::int64_t>(other)) % 31;
    TracedFunction::Result traced = function_.at(sizes);
    if (traced.graph || free_.size() == 1) return {sizes, std::move(traced)};
    sizes = start_;
    sizes[group] = size;
    return {sizes, function_.at(sizes)};
  }

  void sweep(std::size_t group) {
    std::size_t found = 0;
    std::int64_t least_elements = INT64_MAX, turn = 0;
    std::string complaint =
        "one input varies only while another has size 1; give examples of batch 2 or more";
    std::int64_t largest = function_.example_sizes()[group], too_large = 0;
    for (const std::int64_t size : usual_sizes(largest)) {
      if (!is_within_reach(size, largest)) break;
      auto [sizes, traced] = trace_with(group, size, ++turn);
      if (!traced.graph) {
        complaint = traced.complaint;
        if (too_large <= largest) too_large = size;
        continue;
      }
      if (small_groups(sizes).empty()) ++found;
      largest = std::max(largest, size);
      note(sizes, std::move(*traced.graph));
      least_elements = std::min(least_elements, traced.computed_elements);
      if (size >= last_small_size && found >= least_samples &&
          traced.computed_elements - least_elements > most_added_elements)
        break;
    }
    if (found < least_samples) refuse_dynamic_batch(complaint);
    // A function with a limit, such as the length of a table, may change its ways just below it.
    while (too_large - largest > 1) {
      const std::int64_t size = std::midpoint(largest, too_large);
      auto [sizes, traced] = trace_with(group, size, ++turn);
      (traced.graph ? largest : too_large) = size;
      if (traced.graph) note(sizes, std::move(*traced.graph));
    }
  }

  void visit_all_large() {
    if (free_.size() == 1) return;
    BatchSizes sizes = start_;
    for (const std::size_t group : free_)
      sizes[group] = 2 * last_small_size + 1 + 6 * static_cast<std::int64_t>(group);
    if (std::optional<OnnxGraph> graph = function_.at(sizes).graph) note(sizes, std::move(*graph));
  }

  // Every way to make some of the free sizes 0 or 1.
  void visit_corners(BatchSizes sizes, std::size_t next) {
    if (next < free_.size()) {
      for (const std::int64_t size : {usual_[free_[next]], std::int64_t{1}, std::int64_t{0}}) {
        sizes[free_[next]] = size;
        visit_corners(sizes, next + 1);
      }
    } else if (sizes != usual_ && sizes != start_) {
      if (std::optional<OnnxGraph> graph = function_.at(sizes).graph) note(sizes, std::move(*graph));
    }
  }

  bool is_special(const BatchedGraph& result, const BatchSizes& sizes) const {
    return std::ranges::any_of(result.special_cases, [&](const SpecialCase& special) {
      return sizes[function_.group_of(special.input).value()] == special.size;
    });
  }

  void add_special_case(BatchedGraph& result, const BatchSizes& sizes, OnnxGraph graph) const {
    bool alike = graph.outputs.size() == result.output_extents.size();
    for (std::size_t i = 0; alike && i < graph.outputs.size(); ++i) {
      const OnnxNode& output = graph.nodes[graph.outputs[i]];
      Extents& extents = result.output_extents[i];
      alike = output.dtype == result.general.nodes[result.general.outputs[i]].dtype &&
              output.shape.size() == extents.size();
      if (alike && !agrees(extents, output.shape, sizes)) std::ranges::fill(extents, std::nullopt);
    }
    if (!alike) {
      refuse_dynamic_batch(
          fmt::format("at {} the function's results have another count, rank or dtype than at {}",
                      describe_sizes(sizes), describe_sizes(usual_)));
    }
    const std::size_t group = small_groups(sizes)[0];
    std::vector<std::size_t> others = free_;
    std::erase(others, group);
    result.special_cases.push_back({function_.sized_inputs()[group], sizes[group],
                                    Generaliser(function_, sizes, others).run(std::move(graph))});
  }

  const TracedFunction& function_;
  BatchSizes start_, usual_;  // the second are those of the overlay's first graph
  std::vector<std::size_t> free_;
  std::optional<Overlay> overlay_;
  std::vector<std::pair<BatchSizes, OnnxGraph>> corners_;
};

}  // namespace

std::vector<std::size_t> free_groups(TracedFunction& function) {
  function.split_groups(most_free_groups);
  const BatchSizes& examples = function.example_sizes();
  std::vector<std::size_t> free;
  std::string complaint;
  for (std::size_t group = 0; group < examples.size(); ++group) {
    for (const std::int64_t size : usual_sizes(examples[group])) {
      // Even a fixed extent may broadcast to another input's.
      if (std::ranges::count(examples, size) > 0 || !is_within_reach(size, examples[group])) continue;
      BatchSizes sizes = examples;
      sizes[group] = size;
      const TracedFunction::Result traced = function.at(sizes);
      if (traced.graph) {
        free.push_back(group);
        break;
      }
      if (complaint.empty()) complaint = traced.complaint;
    }
  }
  if (free.empty() && !examples.empty()) refuse_dynamic_batch(complaint);
  if (free.size() > most_free_groups) {
    refuse_dynamic_batch(fmt::format("the inputs have {} batch sizes that vary apart, and the limit is {}",
                                     free.size(), most_free_groups));
  }
  return free;
}

BatchedGraph for_every_batch(const TracedFunction& function, OnnxGraph at_examples,
                             const std::vector<std::size_t>& free) {
  return Generaliser(function, function.example_sizes(), free).run(std::move(at_examples));
}

}  // namespace tape::detail::exporter
