#include <array>

#include "tape/io/diagnostics.h"
#include "tape/onnx/import/graph.h"

namespace tape::detail::importer {
namespace {

// ONNX's own name for it.
std::string_view attribute_kind(const Attribute& attribute) {
  static constexpr std::array<std::string_view, 8> kinds = {"INT",  "FLOAT",  "STRING",  "TENSOR",
                                                            "INTS", "FLOATS", "STRINGS", "TENSORS"};
  const auto* opaque = std::get_if<OpaqueAttribute>(&attribute);
  return opaque != nullptr ? opaque->kind : kinds[attribute.index()];
}

}  // namespace

std::string describe(const GraphNode& node) {
  const std::string type = io::excerpt(node.op.type);
  if (!node.name.empty()) return fmt::format("node {} ({})", io::excerpt(node.name), type);
  if (node.outputs.empty()) return fmt::format("a {} node", type);
  return fmt::format("the {} node that gives {}", type, io::excerpt(node.outputs.front()));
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

void fail_attribute_range(std::string_view name, std::int64_t value) {
  fail("the attribute '{}' holds {}, which does not fit the type that it is read as", name, value);
}

}  // namespace tape::detail::importer
