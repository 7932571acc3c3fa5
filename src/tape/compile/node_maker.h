// Adds ops to a Dataflow, for the passes that rewrite one op as several.
#pragma once

#include <map>

#include "tape/compile/dataflow.h"

namespace tape::detail {

class NodeMaker {
 public:
  explicit NodeMaker(Dataflow& flow) : flow_(flow) {}

  // New nodes are put down to the same call as this one.
  void work_for(NodeId id) { like_ = id; }

  // These two give x itself if they would change nothing.
  NodeId permuted(NodeId x, const Dims& order);
  NodeId reshaped(NodeId x, const Shape& shape);
  // As permuted(), after leading axes of 1 have given x the order's rank.
  NodeId permuted_at_rank(NodeId x, const Dims& order);
  NodeId padded(NodeId x, const Dims& before, const Shape& shape, NodeId fill);
  NodeId window(NodeId x, const Dims& start, const Shape& shape);
  NodeId concatenated(std::span<const NodeId> pieces, int axis);
  NodeId dense_copy(NodeId x);
  NodeId map(ElementOp op, std::initializer_list<NodeId> inputs);
  // The axis stays, with an extent of 1.
  NodeId reduced(Reduction reduction, NodeId x, int axis);
  // In float32 or float64.
  NodeId number(double value, DType dtype);

  // Gives the node the op and the inputs of one that was added, which nothing may use.
  void become(NodeId id, NodeId added);
  // A long program has the same few again and again.
  std::uint32_t operation(const char* name, const Structure& structure);

 private:
  NodeId add(const char* name, const Structure& structure, const TensorSpec& spec,
             std::span<const NodeId> from);

  Dataflow& flow_;
  NodeId like_ = no_node;
  std::map<std::vector<std::int64_t>, std::uint32_t> operations_;
  std::map<std::pair<std::int64_t, DType>, NodeId> numbers_;  // by their bits
};

}  // namespace tape::detail
