#include "tape/onnx/import/graph_op.h"

namespace tape::detail::importer {

const char* kind_of(const Value& value) {
  return value.tensor.defined() ? "a tensor" : value.sequence != nullptr ? "a sequence" : "an empty optional";
}

const GraphOp* find_graph_op(const OpName& name) {
  for (const auto table : {control_flow_ops(), sequence_ops()}) {
    for (const GraphOp& op : table) {
      if (name.domain.empty() && name.type == op.type) return &op;
    }
  }
  return nullptr;
}

void require_inputs(const Step& step, std::size_t first, std::size_t count) {
  const std::size_t end = count == any_count ? step.inputs.size() : first + count;
  for (std::size_t i = first; i < end; ++i) {
    if (i >= step.inputs.size() || step.inputs[i].value == no_value) fail("it needs input {}", i);
  }
}

void add_flow(Step& step, ValueId from, ValueId to) {
  if (from != no_value && to != no_value) step.flows.push_back({from, to});
}

void add_setting(Step& step, std::size_t input) {
  if (input < step.inputs.size() && step.inputs[input].value != no_value)
    step.settings.push_back(step.inputs[input].value);
}

const Tensor& tensor_in(const Values& values, std::size_t position, const char* role) {
  const Value& value = values[position];
  if (!value.tensor.defined()) fail("{} {} must be a tensor, but is {}", role, position, kind_of(value));
  return value.tensor;
}

const Sequence& sequence_in(const Values& values, std::size_t position) {
  const Value& value = values[position];
  if (value.sequence == nullptr) fail("input {} must be a sequence, but is {}", position, kind_of(value));
  return *value.sequence;
}

std::int64_t integer_in(const Values& values, std::size_t position) {
  Arguments in{Tensors(position + 1)};
  in.tensors[position] = tensor_in(values, position);
  return in.integer(position);
}

void add_to_sequence(Sequence& sequence, std::size_t position, Tensor item) {
  if (item.dtype() != sequence.dtype) fail("a sequence of {} cannot hold {}", sequence.dtype, item.dtype());
  sequence.items.insert(sequence.items.begin() + static_cast<std::ptrdiff_t>(position), std::move(item));
}

}  // namespace tape::detail::importer
