// Which node each tensor of a trace stands for.
//
// A tensor that depends on something live is a placeholder. Its node is named by its storage, so every alias
// of it is the same value. Any other tensor is real, and can be read.
#pragma once

#include "tape/program/program.h"

namespace tape::detail {

class TracedValues : Pinned {
 public:
  explicit TracedValues(Program& program);
  ~TracedValues();

  Tensor placeholder(NodeId id);
  // Throws TraceError for a placeholder of another trace.
  NodeId node_of_placeholder(const TensorImpl& x) const;
  // A real tensor that is not yet known becomes a constant.
  NodeId node_of(const TensorImpl& x);
  // The same for an input of something live, whose value is worth keeping if it is real.
  NodeId folded_node_of(const TensorImpl& x) {
    return x.traced ? node_of_placeholder(x) : folded_node_of_real(x);
  }
  void name_real(const Tensor& x, NodeId id);
  // Another tensor that stands for the same node.
  Tensor hide(const Tensor& x);
  // Whether it is real, and follows from nothing that a tape outside could watch.
  bool is_plain(const TensorImpl& x) const;
  // Whether the function may still use the node's value.
  bool is_held(NodeId id) const { return id >= dropped_.size() || !dropped_[id]; }

 private:
  struct PlaceholderStorage;
  struct Named {
    std::uint64_t identity;
    NodeId node;
  };

  NodeId named_node(const TensorImpl& x) const;
  NodeId folded_node_of_real(const TensorImpl& x);
  NodeId add_constant(const TensorImpl& x);

  Program& program_;
  TracedValues* outer_;
  std::uint64_t first_identity_;  // of the tensors that the function makes
  std::vector<bool> dropped_;
  std::vector<Named> named_;
  IdTable by_identity_, by_elements_;
  std::int64_t folded_bytes_ = 0;
};

}  // namespace tape::detail
