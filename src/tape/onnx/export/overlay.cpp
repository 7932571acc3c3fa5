#include "tape/onnx/export/overlay.h"

#include "tape/api/ops.h"
#include "tape/core/fail.h"
#include "tape/core/tensor_impl.h"
#include "tape/onnx/export/equivalence.h"
#include "tape/onnx/export/tidy.h"

namespace tape::detail::exporter {
namespace {

// A constant that is no larger may have a formula for each element, and is written whole.
constexpr std::int64_t most_listed_elements = 64;
// An op on constants whose result is no larger is written as that result.
constexpr std::int64_t most_folded_elements = 1024;

bool are_known(const Extents& extents) { return std::ranges::count(extents, Extent()) == 0; }

bool has_same_elements(const Tensor& a, const Tensor& b) {
  const TensorImpl &x = impl_of(a), &y = impl_of(b);
  if (x.dense && y.dense && x.device == Device::cpu() && y.device == Device::cpu())
    return x.data == y.data || std::equal(x.data, x.data + x.bytes(), y.data);
  return (x.data == y.data && x.strides == y.strides) || elements_key(a) == elements_key(b);
}

std::vector<Exact> exact_elements(const Tensor& x) {
  const auto widened = [](const auto& elements) {
    return std::vector<Exact>(elements.begin(), elements.end());
  };
  return is_float(x.dtype()) ? widened(x.to_vector<double>()) : widened(x.to_vector<std::int64_t>());
}

Tensor elements_at(const std::vector<Formula>& formulas, const BatchSizes& sizes, DType dtype,
                   const Shape& shape) {
  std::vector<double> reals;
  std::vector<std::int64_t> wholes;
  for (const Formula& formula : formulas) {
    if (is_float(dtype)) {
      reals.push_back(static_cast<double>(formula.at(sizes)));
    } else {
      wholes.push_back(static_cast<std::int64_t>(formula.at(sizes)));
    }
  }
  const Shape listed = formulas.size() == 1 ? Shape{} : shape;
  const Tensor wide = is_float(dtype) ? upload(reals.data(), {listed, DType::float64})
                                      : upload(wholes.data(), {listed, DType::int64});
  return tape::broadcast_to(tape::cast(wide, dtype), shape);
}

Value write_list(const std::vector<Formula>& formulas, const Values& sizes, bool real) {
  Values items;
  for (const Formula& formula : formulas) items.push_back(formula.write(sizes, real));
  return concat(items, 0);
}

// A node's known value in a short form, if it has one.
Value folded(Value x) {
  const Tensor& value = x.node().value;
  if (!value.defined()) return {};
  const Tensor element = x.size() > most_listed_elements ? uniform_element(value) : Tensor();
  if (element.defined()) return broadcast_to(constant_of(*x.graph, element), x.shape());
  return x.size() <= most_folded_elements ? constant_of(*x.graph, value) : Value();
}

// Reshape can work out one extent itself.
std::optional<Dims> with_open_extent(const std::vector<Formula>& extents) {
  Dims listed;
  for (const Formula& extent : extents)
    listed.push_back(extent.is_constant() ? static_cast<std::int64_t>(extent.at({})) : -1);
  return std::ranges::count(listed, -1) == 1 && std::ranges::count(listed, 0) == 0 ? std::optional(listed)
                                                                                   : std::nullopt;
}

}  // namespace

std::string describe_sizes(const BatchSizes& sizes) {
  if (sizes.size() == 1) return fmt::format("batch size {}", sizes[0]);
  return fmt::format("batch sizes {}", printable(Dims(sizes.data(), sizes.data() + sizes.size())));
}

void refuse_dynamic_batch(std::string_view cause) {
  fail(
      "no file would be right at every batch size: {}. For a file of the examples' shapes, set dynamic_batch "
      "to false",
      cause);
}

Overlay::Overlay(const BatchSizes& sizes, OnnxGraph graph) : graph_(std::move(graph)) {
  add_sample(sizes, graph_, false);
}

NodeId Overlay::first_unlike_node(const OnnxGraph& graph) const {
  const NodeId shared = std::min(graph.size(), graph_.size());
  for (NodeId id = 0; id < shared; ++id) {
    const OnnxNode &a = graph_.nodes[id], &b = graph.nodes[id];
    if (a.inputs != b.inputs || !is_same_op(a, b)) return id;
  }
  return graph.size() == graph_.size() && graph.outputs == graph_.outputs ? no_node : shared;
}

void Overlay::add(const BatchSizes& sizes, const OnnxGraph& graph) {
  const NodeId unlike = first_unlike_node(graph);
  if (unlike == no_node) return add_sample(sizes, graph, false);
  const auto describe = [&](const OnnxGraph& one) {
    for (NodeId id = unlike; id < one.size(); ++id) {
      if (!one.nodes[id].inputs.empty()) return site_text(one.nodes[id].site);
    }
    return std::string("its results");
  };
  refuse_dynamic_batch(fmt::format(
      "the function's ops at {} are not those at {}. They first differ in {}, against {}",
      describe_sizes(sizes), describe_sizes(samples_[0].sizes), describe(graph), describe(graph_)));
}

void Overlay::add_if_alike(const BatchSizes& sizes, const OnnxGraph& graph) {
  if (first_unlike_node(graph) == no_node) add_sample(sizes, graph, true);
}

std::uint32_t Overlay::number_of(const OnnxNode& node) {
  const bool is_constant = node.op == constant_op;
  std::string key(1, static_cast<char>(node.shape.size()));
  key.append(reinterpret_cast<const char*>(node.shape.begin()), node.shape.size() * sizeof(std::int64_t));
  if (is_constant) key += elements_key(node.value);
  const auto [known, is_new] = seen_numbers_.try_emplace(std::move(key), seen_.size());
  if (is_new) seen_.push_back({node.shape, is_constant ? node.value : Tensor()});
  return known->second;
}

void Overlay::add_sample(const BatchSizes& sizes, const OnnxGraph& graph, bool is_optional) {
  Sample sample{sizes, is_optional};
  for (NodeId id = 0; id < graph.size(); ++id) {
    const OnnxNode &first = graph_.nodes[id], &node = graph.nodes[id];
    const bool is_as_first = !samples_.empty() && node.shape == first.shape &&
                             (node.op != constant_op || has_same_elements(node.value, first.value));
    sample.seen.push_back(is_as_first ? samples_[0].seen[id] : number_of(node));
  }
  samples_.push_back(std::move(sample));
}

// There is one value for each sample, or none where that has nothing to say.
std::optional<Formula> Overlay::fit_number(const std::vector<std::optional<Exact>>& values,
                                           DType dtype) const {
  const auto fit_to = [&](bool with_optional) -> std::optional<Formula> {
    std::vector<BatchSizes> sizes;
    std::vector<Exact> given;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!values[i] || (samples_[i].is_optional && !with_optional)) continue;
      sizes.push_back(samples_[i].sizes);
      given.push_back(*values[i]);
    }
    return given.empty() ? Formula(0) : Formula::fit(sizes, given, dtype);
  };
  const std::optional<Formula> formula = fit_to(true);
  return formula ? formula : fit_to(false);
}

// None, if there are no such formulas.
std::vector<Formula> Overlay::fit_elements(const std::vector<Seen>& seen, DType dtype) const {
  const Shape& shape = seen[0].shape;
  bool each = element_count(shape) > 0 && element_count(shape) <= most_listed_elements;
  for (std::size_t i = 0; i < seen.size(); ++i)
    each = each && (samples_[i].is_optional || seen[i].shape == shape);
  std::vector<std::vector<std::optional<Exact>>> columns(each ? element_count(shape) : 1);
  for (std::size_t i = 0; i < seen.size(); ++i) {
    const Tensor shown = !each                    ? uniform_element(seen[i].value)
                         : seen[i].shape == shape ? seen[i].value
                                                  : Tensor();
    if (!shown.defined() && seen[i].value.size() > 0 && !samples_[i].is_optional) return {};
    const std::vector<Exact> elements = shown.defined() ? exact_elements(shown) : std::vector<Exact>();
    for (std::size_t k = 0; k < columns.size(); ++k)
      columns[k].push_back(elements.empty() ? std::nullopt : std::optional(elements[k]));
  }
  std::vector<Formula> formulas;
  for (const auto& column : columns) {
    const std::optional<Formula> formula = fit_number(column, dtype);
    if (!formula) return {};
    formulas.push_back(*formula);
  }
  return formulas;
}

Overlay::Varying Overlay::fit_node(const OnnxNode& node, const std::vector<std::uint32_t>& numbers) const {
  std::vector<Seen> seen;
  seen.reserve(numbers.size());
  for (const std::uint32_t number : numbers) seen.push_back(seen_[number]);
  Varying varying;
  for (int axis = 0; axis < rank_of(node.shape); ++axis) {
    std::vector<std::optional<Exact>> extents;
    extents.reserve(seen.size());
    for (const Seen& one : seen) extents.emplace_back(static_cast<Exact>(one.shape[axis]));
    varying.extents.push_back(fit_number(extents, DType::int64));
  }
  if (node.op != constant_op) return varying;
  varying.elements = fit_elements(seen, node.dtype);
  if (varying.elements.empty() || !are_known(varying.extents)) {
    refuse_dynamic_batch(
        fmt::format("a constant or setting of {} changes with it, by no formula that is known here",
                    node.site.op != nullptr ? site_text(node.site) : "a result"));
  }
  return varying;
}

void Overlay::fit() {
  varying_.resize(graph_.size());
  for (NodeId id = 0; id < graph_.size(); ++id) {
    const OnnxNode& node = graph_.nodes[id];
    const bool is_large_constant = node.op == constant_op && node.value.size() > most_listed_elements;
    std::vector<std::uint32_t> history;
    bool varies = false;
    for (const Sample& sample : samples_) {
      history.push_back(sample.seen[id]);
      varies = varies || (history.back() != history[0] && !(sample.is_optional && is_large_constant));
    }
    if (!varies) continue;
    if (!by_history_.contains(history)) by_history_[history] = fit_node(node, history);
    varying_[id] = &by_history_[history];
  }
}

bool Overlay::gives(const BatchSizes& sizes, const OnnxGraph& graph) const {
  OnnxGraph special = graph_;
  for (NodeId id = 0; id < special.size(); ++id) {
    if (varying_[id] == nullptr) continue;
    const Varying& varying = *varying_[id];
    Dims extents;
    for (const Extent& extent : varying.extents) {
      if (!extent || extent->at(sizes) < 0) return false;
      extents.push_back(static_cast<std::int64_t>(extent->at(sizes)));
    }
    OnnxNode& node = special.nodes[id];
    if (varying.elements.size() > 1 && node.shape != extents) return false;
    node.shape = extents;
    if (node.op == constant_op) node.value = elements_at(varying.elements, sizes, node.dtype, node.shape);
  }
  return give_same_results(special, graph);
}

Extents Overlay::extents_of(NodeId id) const {
  if (varying_[id] != nullptr) return varying_[id]->extents;
  Extents extents;
  for (const std::int64_t extent : graph_.nodes[id].shape) extents.emplace_back(static_cast<Exact>(extent));
  return extents;
}

std::vector<Extents> Overlay::output_extents() const {
  std::vector<Extents> all;
  all.reserve(graph_.outputs.size());
  for (const NodeId output : graph_.outputs) all.push_back(extents_of(output));
  return all;
}

OnnxGraph Overlay::general_graph(std::span<const std::size_t> sized_inputs) const {
  OnnxGraph graph = graph_;
  std::vector<bool> follows_batch(graph.size());
  rewrite(graph, [&](NodeId id) {
    const Value x{&graph, id};
    const bool varies = varying_[id] != nullptr;
    const auto follows = [&](NodeId input) { return input != no_node && follows_batch[input]; };
    follows_batch[id] = varies || std::ranges::any_of(graph_.nodes[id].inputs, follows);
    // Runtimes mishandle many ops on an empty tensor.
    if (!varies && x.size() == 0) return filled(graph, 0, x.dtype(), x.shape()).id;
    if (x.is(constant_op) && varies) {
      Values sizes;
      for (const std::size_t index : sized_inputs) sizes.push_back(batch_size_of(graph, index));
      return write_constant(x, *varying_[id], sizes).id;
    }
    if (const Value known = follows_batch[id] ? Value() : folded(x)) return known.id;
    return x.is("Reshape") || x.is("Expand") || x.is("Slice") ? plainer_layout(x).id : id;
  });
  merge_equal_nodes(graph);
  return graph;
}

Value Overlay::plainer_layout(Value x) const {
  const std::vector<NodeId>& inputs = graph_.nodes[x.id].inputs;
  const Extents extents = extents_of(x.id);
  const bool reverses = x.is("Slice") && graph_.nodes[inputs[4]].value.item<std::int64_t>() < 0;
  if (!reverses && are_known(extents) && extents == extents_of(inputs[0])) return x.input(0);
  const Varying* const told = varying_[inputs[1]];
  if (x.is("Reshape") && told != nullptr) {
    if (const std::optional<Dims> open = with_open_extent(told->elements))
      return node_of("Reshape", {x.input(0), integers(*x.graph, *open)}, x.shape());
  }
  return x;
}

Value Overlay::write_constant(Value constant, const Varying& varying, const Values& sizes) {
  const Value elements =
      cast(write_list(varying.elements, sizes, is_float(constant.dtype())), constant.dtype());
  std::vector<Formula> extents;
  for (const Extent& extent : varying.extents) extents.push_back(extent.value());
  if (std::ranges::all_of(extents, &Formula::is_constant) && constant.size() == elements.size())
    return constant.rank() == 1 ? elements : reshape(elements, constant.shape());
  const Value repeated = cast(elements, compute_dtype(constant.dtype()));
  return cast(node_of("Expand", {repeated, write_list(extents, sizes, false)}, constant.shape()),
              constant.dtype());
}

}  // namespace tape::detail::exporter
