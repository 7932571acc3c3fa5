#include "tape/onnx/import/op_resolver.h"

#include "tape/io/diagnostics.h"
#include "tape/onnx/import/graph_op.h"

namespace tape::detail::importer {
namespace {

// These came after ONNX 1.12.
constexpr int node_overload_field = 8, function_defaults_field = 11, function_overload_field = 13;

std::string overload_of(const google::protobuf::Message& message, int field) {
  const std::vector<std::string> values = newer_field(message, field);
  return values.empty() ? "" : values.back();
}

std::string plain_domain(const std::string& domain) { return is_own_domain(domain) ? "" : domain; }

[[noreturn]] void fail_unknown_ops(const std::filesystem::path& path,
                                   const std::map<std::string, std::string>& domains) {
  std::vector<std::string> types;
  std::string listed;
  for (const auto& [type, domain] : domains) {
    types.push_back(type);
    listed += (listed.empty() ? "" : ", ") + io::excerpt(type);
    if (!domain.empty()) listed += fmt::format(" (of {})", io::excerpt(domain));
  }
  const std::string message = fmt::format(
      "cannot load '{}': it uses ops that tape does not have: {}. Supply each through "
      "LoadOptions::custom_ops, as in "
      "options.custom_ops[type] = [](const onnx::Node& node, const Tensors& inputs) {{ return "
      "Tensors{{...}}; }}",
      path.c_str(), listed);
  throw tape::onnx::UnsupportedOps(message, std::move(types));
}

}  // namespace

bool is_own_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

OpName op_name_of(const proto::NodeProto& node) {
  if (node.op_type().empty()) io::refuse("node {} has no op type", io::excerpt(node.name()));
  return {node.op_type(), plain_domain(node.domain())};
}

OpResolver::OpResolver(proto::ModelProto& model, const tape::onnx::LoadOptions& options) : options_(options) {
  for (proto::FunctionProto& message : *model.mutable_functions()) {
    DefinedFunction function{&message};
    for (const std::string& bytes : newer_field(message, function_defaults_field)) {
      if (!function.defaults.emplace_back().ParseFromString(bytes))
        io::refuse("a default attribute of the function {} is damaged", io::excerpt(message.name()));
    }
    auto& overloads = functions_[{plain_domain(message.domain()), message.name()}];
    if (!overloads.emplace(overload_of(message, function_overload_field), std::move(function)).second)
      io::refuse("the function {} is defined twice", io::excerpt(message.name()));
  }
}

DefinedFunction* OpResolver::callee(const proto::NodeProto& node) {
  const auto overloads = functions_.find({plain_domain(node.domain()), node.op_type()});
  if (overloads == functions_.end() || is_custom(node)) return nullptr;
  const auto function = overloads->second.find(overload_of(node, node_overload_field));
  return function != overloads->second.end() ? &function->second : nullptr;
}

void OpResolver::check(const proto::GraphProto& graph, const std::filesystem::path& path) {
  survey(graph.node(), {});
  if (!unknown_.empty()) fail_unknown_ops(path, unknown_);
}

std::uint64_t OpResolver::survey(const Nodes& nodes, Depth depth) {
  std::uint64_t count = 0;
  for (const proto::NodeProto& node : nodes) {
    const OpName op = op_name_of(node);
    const DefinedFunction* function = callee(node);
    if (function != nullptr) count += survey(*function, depth);
    // A converter cannot run subgraphs, so the ops in those of other nodes are never needed.
    if (function != nullptr || (!is_custom(node) && find_graph_op(op) != nullptr)) {
      for (const proto::AttributeProto& attribute : node.attribute()) count += survey(attribute, depth);
    } else if (!is_custom(node) && find_built_in(op) == nullptr) {
      unknown_.emplace(op.type, op.domain);
    }
    check_node_count(++count);
  }
  return count;
}

std::uint64_t OpResolver::survey(const proto::AttributeProto& attribute, Depth depth) {
  if (attribute.type() != proto::AttributeProto::GRAPH) return 0;
  check_subgraph_depth(++depth.subgraphs);
  return survey(attribute.g().node(), depth);
}

std::uint64_t OpResolver::survey(const DefinedFunction& function, Depth depth) {
  const auto [entry, is_new] = node_counts_.try_emplace(&function);
  if (entry->second) return *entry->second;
  if (!is_new) io::refuse("the function {} calls itself", io::excerpt(function.message->name()));
  check_function_depth(++depth.functions);
  std::uint64_t count = survey(function.message->node(), depth);
  for (const proto::AttributeProto& attribute : function.defaults) count += survey(attribute, depth);
  entry->second = count;
  return count;
}

}  // namespace tape::detail::importer
