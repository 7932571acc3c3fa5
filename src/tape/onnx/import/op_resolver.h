// What each node of a file is: one of the user's ops, a call of one of the file's functions, or a built-in
// op.
#pragma once

#include "tape/onnx/import/outline.h"

namespace tape::detail::importer {

bool is_own_domain(const std::string& domain);
OpName op_name_of(const proto::NodeProto& node);

struct DefinedFunction {
  proto::FunctionProto* message;
  std::vector<proto::AttributeProto> defaults{};
};

class OpResolver {
 public:
  OpResolver(proto::ModelProto& model, const tape::onnx::LoadOptions& options);

  bool is_custom(const proto::NodeProto& node) const { return options_.custom_ops.contains(node.op_type()); }
  // Null if the node is no call.
  DefinedFunction* callee(const proto::NodeProto& node);
  // Of all that the graph can reach: it throws UnsupportedOps, and refuses functions that recur or grow too
  // large.
  void check(const proto::GraphProto& graph, const std::filesystem::path& path);

 private:
  using Nodes = google::protobuf::RepeatedPtrField<proto::NodeProto>;
  struct Depth {
    int subgraphs = 0, functions = 0;
  };
  // These give the count of nodes once the functions are written out. They go in the reader's order, and so
  // bound its depth too.
  std::uint64_t survey(const Nodes& nodes, Depth depth);
  std::uint64_t survey(const proto::AttributeProto& attribute, Depth depth);
  std::uint64_t survey(const DefinedFunction& function, Depth depth);

  const tape::onnx::LoadOptions& options_;
  // By domain and name, and then by overload.
  std::map<std::pair<std::string, std::string>, std::map<std::string, DefinedFunction>> functions_;
  std::map<const DefinedFunction*, std::optional<std::uint64_t>> node_counts_;  // none during its survey
  std::map<std::string, std::string> unknown_;                                  // domains by type
};

}  // namespace tape::detail::importer
