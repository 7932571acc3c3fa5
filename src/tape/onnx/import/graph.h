// What an ONNX file says, in plain types. Only proto.cpp sees protobuf.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tape/onnx.h"
#include "tape/onnx/import/data_types.h"

namespace tape::detail::importer {

using Ints = std::vector<std::int64_t>;

// An attribute of a kind that nothing here can use, such as a graph.
struct OpaqueAttribute {
  std::string kind;
};
using Attribute = std::variant<std::int64_t, float, std::string, Tensor, Ints, std::vector<float>,
                               std::vector<std::string>, Tensors, OpaqueAttribute>;

struct OpName {
  std::string type;
  std::string domain;  // empty for ONNX's own
};

struct GraphNode {
  OpName op;
  std::string name;
  std::vector<std::string> inputs, outputs;  // an empty name leaves one out
  std::map<std::string, Attribute, std::less<>> attributes;
  NarrowType narrow_attribute = nullptr;
};

// "node 'name' ('Conv')", for messages.
std::string describe(const GraphNode& node);

struct GraphInput {
  std::string name;
  std::optional<DType> dtype;
  std::optional<Ints> extents;  // -1 is any
  NarrowType narrow = nullptr;
};

struct Initializer {
  std::string name;
  Tensor value;
  NarrowType narrow = nullptr;
};

struct Graph {
  std::int64_t opset = 0;  // of ONNX's own domain; 0 if it is not imported
  std::vector<GraphInput> inputs;
  std::vector<Initializer> initializers;
  std::vector<std::shared_ptr<const GraphNode>> nodes;
  std::vector<std::string> outputs;
};

// `check_ops` sees every node's op before any tensor is read, so that unknown ops are reported first.
Graph read_graph(const std::filesystem::path& path,
                 const std::function<void(const std::vector<OpName>&)>& check_ops);
Tensor read_tensor_file(const std::filesystem::path& path);

}  // namespace tape::detail::importer
