#include "tape/program/graph.h"

#include "tape/core/fail.h"

namespace tape::detail {

Operation::Operation(OpRef op) : name(op.type->name), type(op.type) {
  if (type->structure != nullptr) structure = type->structure(op.attributes);
  if (type->copy == nullptr) return;
  std::unique_ptr<void, void (*)(void*)> memory(::operator new(type->attribute_bytes), ::operator delete);
  type->copy(op.attributes, memory.get());
  attributes.reset(memory.release(), [destroy = type->destroy](void* own) {
    if (destroy != nullptr) destroy(own);
    ::operator delete(own);
  });
}

std::string site_text(const Site& site) {
  std::string text =
      fmt::format("{}{}", site.in_rule ? "derivative of " : "", site.op != nullptr ? site.op : "an op");
  return site.where.file != nullptr ? fmt::format("{} at {}:{}", text, site.where.file, site.where.line)
                                    : text;
}

std::uint32_t SpecTable::number_of(const TensorSpec& spec) {
  std::uint64_t hash = mix_hash(1, static_cast<std::uint64_t>(spec.dtype));
  for (const std::int64_t extent : spec.shape) hash = mix_hash(hash, extent);
  return numbers_.find_or_add(
      hash, [&](std::uint32_t known) { return spec == *views_[known]; },
      [&] {
        views_.push_back(std::make_shared<View>(spec, nullptr));
        return views_.size() - 1;
      });
}

std::uint32_t Graph::part_count(NodeId id) const {
  NodeId next = id + 1;
  while (next < size() && nodes[next].role == Role::part) ++next;
  return next - id - 1;
}

std::string describe_ops(const Graph& graph) {
  std::string text;
  for (NodeId id = 0, line = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if ((node.role != Role::op && node.role != Role::call) || node.expands) continue;
    text += fmt::format("{:4}  {}", line++, node.role == Role::op ? graph.operation(id).name : "custom_op");
    if (node.spec != 0)
      text += fmt::format("  {} {}", printable(graph.spec(id).dtype), printable(graph.spec(id).shape));
    text += fmt::format("  op by op  <- {}\n", site_text(graph.site(id)));
  }
  return text;
}

}  // namespace tape::detail
