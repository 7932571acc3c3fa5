// What an ONNX file says, in plain types.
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

// Reading and running recurse, so these bound the stack.
inline constexpr int max_subgraph_depth = 32;
inline constexpr int max_function_depth = 100;
// Once the functions are written out, which can double the count with each level.
inline constexpr std::uint64_t max_nodes = 1'000'000;

void check_subgraph_depth(int depth);
void check_function_depth(int depth);
void check_node_count(std::uint64_t count);

using Ints = std::vector<std::int64_t>;

struct Graph;
struct LocalFunction;
using Subgraph = std::shared_ptr<const Graph>;

// An attribute of a kind that nothing here can use, such as a sparse tensor.
struct OpaqueAttribute {
  std::string kind;
};
using Attribute = std::variant<std::int64_t, float, std::string, Tensor, Ints, std::vector<float>,
                               std::vector<std::string>, Tensors, Subgraph, OpaqueAttribute>;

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
  std::int64_t opset = 0;  // of ONNX's own domain, in the model or function; 0 if it is not imported
  std::string owner{};     // the function that it is in, if any
  // The attributes that are those of the owner's caller, with their names there.
  std::map<std::string, std::string> references{};
  std::map<std::string, NarrowType> narrow_types{};  // of the attributes, for nodes that refer to them
  std::shared_ptr<const LocalFunction> callee{};
};
using GraphNodes = std::vector<std::shared_ptr<const GraphNode>>;

// "node 'name' ('Conv')", for messages.
std::string describe(const GraphNode& node);

// An input or output, as it is declared.
struct GraphValue {
  std::string name;
  std::optional<DType> dtype;
  std::optional<Ints> extents;  // -1 is any
  NarrowType narrow = nullptr;
  std::string batch{};  // the name of axis 0's extent, if it has one
};

struct Initializer {
  std::string name;
  std::size_t slot;  // in Source::tensors
  NarrowType narrow = nullptr;
};

struct Graph {
  std::vector<GraphValue> inputs, outputs;
  std::vector<Initializer> initializers;
  GraphNodes nodes;
};

struct LocalFunction {
  std::vector<std::string> inputs, outputs;
  GraphNode defaults;  // only its attributes count
  GraphNodes nodes;
};

// All that it takes to write the file again.
struct Source {
  struct Outline;  // the file's message, without the elements of `tensors`
  std::shared_ptr<const Outline> outline;
  Tensors tensors;  // for each tensor of the outline; undefined if it or a variable holds the elements
};

struct ModelFile {
  Graph graph;
  Source source;
  // Our own files are right only at the batch sizes that they declare. Others often declare their example's.
  bool means_its_batches = false;
};

// Unknown ops are reported before any tensor is read.
ModelFile read_model(const std::filesystem::path& path, const tape::onnx::LoadOptions& options);
Tensor read_tensor_file(const std::filesystem::path& path);

}  // namespace tape::detail::importer
