#include "tape/onnx/export/onnx_graph.h"

#include "tape/core/fail.h"
#include "tape/dispatch/state.h"
#include "tape/io/elements.h"

namespace tape::detail::exporter {

void prune(OnnxGraph& graph) {
  std::deque<OnnxNode> kept;
  std::vector<NodeId> new_ids(graph.size(), no_node);
  // No recursion, because an unrolled loop is deep. Each step has the count of inputs that it has seen to.
  std::vector<std::pair<NodeId, std::size_t>> path;
  for (NodeId& output : graph.outputs) {
    if (new_ids[output] == no_node) path.emplace_back(output, 0);
    while (!path.empty()) {
      auto& [id, done] = path.back();
      OnnxNode& node = graph.nodes[id];
      if (done == node.inputs.size()) {
        new_ids[id] = static_cast<NodeId>(kept.size());
        kept.push_back(std::move(node));
        path.pop_back();
      } else if (NodeId& input = node.inputs[done]; input != no_node && new_ids[input] == no_node) {
        path.emplace_back(input, 0);
      } else {
        if (input != no_node) input = new_ids[input];
        ++done;
      }
    }
    output = new_ids[output];
  }
  graph.nodes = std::move(kept);
}

void rewrite(OnnxGraph& graph, const std::function<NodeId(NodeId)>& replacement) {
  std::vector<NodeId> replaced(graph.size());
  bool changed = false;
  for (NodeId id = 0; id < replaced.size(); ++id) {
    for (NodeId& input : graph.nodes[id].inputs) {
      if (input != no_node) input = replaced[input];
    }
    graph.site = graph.nodes[id].site;
    replaced[id] = replacement(id);
    changed = changed || replaced[id] != id;
  }
  for (NodeId& output : graph.outputs) output = replaced[output];
  if (changed || graph.size() > replaced.size()) prune(graph);
}

bool is_same_op(const OnnxNode& a, const OnnxNode& b) {
  return a.op == b.op && a.dtype == b.dtype && a.shape.size() == b.shape.size() && a.output == b.output &&
         a.attributes == b.attributes && (!a.variable || a.variable->is(*b.variable));
}

Tensor uniform_element(const Tensor& x) {
  const TensorImpl& whole = impl_of(x);
  if (whole.size == 0) return {};
  if (std::ranges::any_of(whole.strides, std::identity())) {
    const io::ElementBytes elements(x);
    const std::string_view bytes = elements.bytes();
    if (!bytes.starts_with(bytes.substr(size_of(whole.dtype)))) return {};
  }
  return alias(whole, View(whole.with(Shape{}), whole.data));
}

std::string elements_key(const Tensor& x) {
  constexpr std::size_t longest_spelled = 256;
  const Tensor element = uniform_element(x);
  const io::ElementBytes elements(element.defined() ? element : x);
  const std::string_view bytes = elements.bytes();
  const std::string start = fmt::format("{} {} ", printable(x.dtype()), x.size());
  if (bytes.size() <= longest_spelled) return start + std::string(bytes);
  const std::hash<std::string_view> hash;
  return fmt::format("{}{} {}", start, hash(bytes), hash(bytes.substr(1)));
}

std::string node_key(const OnnxNode& node, std::span<const NodeId> inputs) {
  if (node.op == constant_op) return printable(node.shape) + elements_key(node.value);
  std::string key = fmt::format("{} {} {}", node.op, node.output,
                                node.variable ? Access::cell(*node.variable).identity : 0);
  for (const NodeId input : inputs) key += fmt::format(" {}", input);
  for (const auto& [name, attribute] : node.attributes) {
    key.append(" ").append(name);
    std::visit([&](const auto& value) { key += fmt::format("={}", printable(value)); }, attribute);
  }
  return key;
}

}  // namespace tape::detail::exporter
