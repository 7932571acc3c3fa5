// Runs a Program through apply_op(), so tapes, accumulators and interceptors see what the function showed
// them.
#pragma once

#include "tape/program/program.h"

namespace tape::detail {

class Interpreter {
 public:
  // With `uses_local_cells`, the program's local state lives in the variables that the trace made.
  Interpreter(std::shared_ptr<const Program> program, std::span<const Tensor> arguments,
              bool uses_local_cells = false);

  // Runs the nodes up to `last`, and keeps only the values that are `needed_later`. The program may still
  // grow.
  void run_to(NodeId last, const std::function<bool(NodeId)>& needed_later);
  Tensor& value(NodeId id) { return id >= first_ ? values_[id - first_] : imported_.at(id); }
  // Takes the outputs of a call that was made before its node and parts, which come next, were added.
  void adopt_call(const Tensors& outputs);
  // Runs the rest, and gives the results.
  TensorList finish();

 private:
  struct Recomputed;

  void run_node(NodeId id, const std::function<bool(NodeId)>& needed_later);
  void run_op(NodeId id, const InputList& inputs);
  void run_call(NodeId id);
  void run_segment(const Program::Segment& segment, const std::function<bool(NodeId)>& needed_later);
  bool is_private(NodeId id) const;
  Interceptor* chain_for(NodeId id) const;

  std::shared_ptr<const Program> program_;
  TensorList arguments_;
  bool uses_local_cells_;
  NodeId first_ = 0, next_ = 0;
  std::size_t next_segment_ = 0;
  std::vector<Tensor> values_;       // from first_ on
  std::vector<std::uint32_t> uses_;  // the same: those still to come
  std::unordered_map<NodeId, Tensor> imported_;
  std::unordered_map<std::uint32_t, Tensor> locals_;
};

// What a user's function gave, once it is found to be like what it gave in the trace. An undefined gradient
// becomes zeros.
Tensors call_again(const Program::Function& function, const Tensors& inputs,
                   std::span<const TensorSpec* const> traced);

}  // namespace tape::detail
