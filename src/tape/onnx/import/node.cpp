#include <array>

#include "tape/io/diagnostics.h"
#include "tape/onnx/import/graph.h"

namespace tape::detail::importer {
namespace {

// ONNX's own name for it.
std::string_view attribute_kind(const Attribute& attribute) {
  static constexpr std::array<std::string_view, 9> kinds = {"INT",    "FLOAT",   "STRING",  "TENSOR", "INTS",
                                                            "FLOATS", "STRINGS", "TENSORS", "GRAPH"};
  const auto* opaque = std::get_if<OpaqueAttribute>(&attribute);
  return opaque != nullptr ? opaque->kind : kinds[attribute.index()];
}

}  // namespace

std::string describe(const GraphNode& node) {
  const std::string type = io::excerpt(node.op.type);
  const std::string owner = node.owner.empty() ? "" : " in the function " + io::excerpt(node.owner);
  if (!node.name.empty()) return fmt::format("node {} ({}){}", io::excerpt(node.name), type, owner);
  if (node.outputs.empty()) return fmt::format("a {} node{}", type, owner);
  return fmt::format("the {} node that gives {}{}", type, io::excerpt(node.outputs.front()), owner);
}

void check_subgraph_depth(int depth) {
  if (depth > max_subgraph_depth)
    io::refuse("its subgraphs are nested deeper than the limit of {}", max_subgraph_depth);
}

void check_function_depth(int depth) {
  if (depth > max_function_depth)
    io::refuse("its functions are nested deeper than the limit of {}", max_function_depth);
}

void check_node_count(std::uint64_t count) {
  if (count > max_nodes)
    io::refuse("with its functions written out, it has more than the limit of {} nodes", max_nodes);
}

template <class T>
const T* find_attribute(const GraphNode& node, std::string_view name) {
  const auto entry = node.attributes.find(name);
  if (entry == node.attributes.end()) return nullptr;
  if (const T* value = std::get_if<T>(&entry->second)) return value;
  fail("the attribute '{}' of {} is {}, but is read as {}", name, io::excerpt(node.op.type),
       attribute_kind(entry->second), attribute_kind(T()));
}

template const std::int64_t* find_attribute(const GraphNode&, std::string_view);
template const float* find_attribute(const GraphNode&, std::string_view);
template const std::string* find_attribute(const GraphNode&, std::string_view);
template const Tensor* find_attribute(const GraphNode&, std::string_view);
template const Ints* find_attribute(const GraphNode&, std::string_view);
template const std::vector<float>* find_attribute(const GraphNode&, std::string_view);
template const std::vector<std::string>* find_attribute(const GraphNode&, std::string_view);
template const Tensors* find_attribute(const GraphNode&, std::string_view);
template const Subgraph* find_attribute(const GraphNode&, std::string_view);
template const OpaqueAttribute* find_attribute(const GraphNode&, std::string_view);

void fail_attribute_range(std::string_view name, std::int64_t value) {
  fail("the attribute '{}' holds {}, which does not fit the type that it is read as", name, value);
}

}  // namespace tape::detail::importer
