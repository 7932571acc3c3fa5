// The built-in ops that work on more than tensors: on subgraphs, sequences and optionals.
#pragma once

#include "tape/onnx/import/plan.h"

namespace tape::detail::importer {

struct GraphOp {
  const char* type;
  std::int64_t first_opset;
  // It checks the node, and gives the step its flows and settings.
  GraphKernel (*build)(NodeReader&, Step&);
};

std::span<const GraphOp> control_flow_ops(), sequence_ops();
// Null if there is none.
const GraphOp* find_graph_op(const OpName& name);

// The inputs from `first` on, up to `count` of them, may not be left out.
void require_inputs(const Step& step, std::size_t first, std::size_t count = any_count);
void add_flow(Step& step, ValueId from, ValueId to);
void add_setting(Step& step, std::size_t input);

// "a sequence", for messages.
const char* kind_of(const Value& value);
// These throw for another kind of value, which is the node's `role` at that position.
const Tensor& tensor_in(const Values& values, std::size_t position, const char* role = "input");
const Sequence& sequence_in(const Values& values, std::size_t position);
std::int64_t integer_in(const Values& values, std::size_t position);
void add_to_sequence(Sequence& sequence, std::size_t position, Tensor item);

}  // namespace tape::detail::importer
