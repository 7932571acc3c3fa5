// Ops on sequences and optionals.
#include <algorithm>

#include "tape/onnx/import/graph_op.h"

namespace tape::detail::importer {
namespace {

// The first `data` inputs reach the one output, and the others say how.
void connect_inputs(Step& step, std::size_t least, std::size_t most, std::size_t data) {
  if (step.inputs.size() > most) fail("it has {} inputs, but takes at most {}", step.inputs.size(), most);
  if (step.outputs.size() > 1) fail("it has {} outputs, but gives at most 1", step.outputs.size());
  require_inputs(step, 0, least);
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    if (i < data) add_flow(step, step.inputs[i].value, step.outputs[0]);
    if (i >= std::max(data, std::size_t{1})) add_setting(step, i);
  }
}

template <class Function>
GraphKernel one_result(Function function) {
  return [function](Values& in, const Step& /*step*/, Run& /*run*/) {
    Values results;
    results.push_back(function(in));
    return results;
  };
}

Value sequence_of(DType dtype, Tensors items = {}) {
  return {{}, std::make_shared<Sequence>(Sequence{dtype, std::move(items)})};
}

// So that a loop which appends does not copy the list each time.
Sequence& sequence_to_change(Values& in) {
  const Sequence& sequence = sequence_in(in, 0);
  if (in[0].sequence.use_count() > 1) in[0].sequence = std::make_shared<Sequence>(sequence);
  return *in[0].sequence;
}

std::size_t place_in(const Sequence& sequence, std::int64_t position, bool may_be_end) {
  const std::int64_t length = std::ssize(sequence.items);
  if (position < -length || position > (may_be_end ? length : length - 1))
    fail<IndexError>("position {} is out of range for a sequence of {}", position, length);
  return position < 0 ? position + length : position;
}

GraphKernel build_sequence_empty(NodeReader& node, Step& step) {
  connect_inputs(step, 0, 0, 0);
  const ElementFormat* format = node.format("dtype");
  return one_result(
      [dtype = format != nullptr ? format->dtype : DType::float32](Values&) { return sequence_of(dtype); });
}

GraphKernel build_sequence_construct(NodeReader& /*node*/, Step& step) {
  connect_inputs(step, std::max<std::size_t>(step.inputs.size(), 1), any_count, any_count);
  return one_result([](Values& in) {
    Value result = sequence_of(tensor_in(in, 0).dtype());
    for (std::size_t i = 0; i < in.size(); ++i) add_to_sequence(*result.sequence, i, tensor_in(in, i));
    return result;
  });
}

GraphKernel build_sequence_insert(NodeReader& node, Step& step) {
  connect_inputs(step, 2, 3, 2);
  return one_result([has_position = node.has_input(2)](Values& in) {
    Sequence& sequence = sequence_to_change(in);
    const std::size_t place =
        has_position ? place_in(sequence, integer_in(in, 2), true) : sequence.items.size();
    add_to_sequence(sequence, place, tensor_in(in, 1));
    return std::move(in[0]);
  });
}

GraphKernel build_sequence_erase(NodeReader& node, Step& step) {
  connect_inputs(step, 1, 2, 1);
  return one_result([has_position = node.has_input(1)](Values& in) {
    Sequence& sequence = sequence_to_change(in);
    const std::size_t place = place_in(sequence, has_position ? integer_in(in, 1) : -1, false);
    sequence.items.erase(sequence.items.begin() + static_cast<std::ptrdiff_t>(place));
    return std::move(in[0]);
  });
}

GraphKernel build_sequence_at(NodeReader& /*node*/, Step& step) {
  connect_inputs(step, 2, 2, 1);
  return one_result([](Values& in) {
    const Sequence& sequence = sequence_in(in, 0);
    return Value{sequence.items[place_in(sequence, integer_in(in, 1), false)]};
  });
}

GraphKernel build_sequence_length(NodeReader& /*node*/, Step& step) {
  connect_inputs(step, 1, 1, 0);
  return one_result(
      [](Values& in) { return Value{full({}, std::ssize(sequence_in(in, 0).items), DType::int64)}; });
}

Ints sizes_of_parts(const Values& in, std::int64_t extent) {
  if (tensor_in(in, 1).rank() > 0) {
    Ints sizes = Arguments{{Tensor(), in[1].tensor}}.integers(1);
    if (!sizes.empty() && std::ranges::min(sizes) < 0)
      fail("the sizes {} must not be negative", Integers(sizes).values);
    return sizes;
  }
  const std::int64_t size = integer_in(in, 1);
  if (size < 1) fail("the size of a part is {}, but must be at least 1", size);
  Ints sizes(extent / size, size);
  if (extent % size != 0) sizes.push_back(extent % size);
  return sizes;
}

GraphKernel build_split_to_sequence(NodeReader& node, Step& step) {
  connect_inputs(step, 1, 2, 1);
  return one_result([axis = node.integer("axis", 0), keeps_axis = node.flag("keepdims", true),
                     has_sizes = node.has_input(1)](Values& in) {
    const Tensor& x = tensor_in(in, 0);
    if (!has_sizes && !keeps_axis) return sequence_of(x.dtype(), unstack(x, axis));
    const Ints sizes = has_sizes ? sizes_of_parts(in, x.dim(axis)) : Ints(x.dim(axis), 1);
    return sequence_of(x.dtype(),
                       sizes.empty() && x.dim(axis) == 0 ? Tensors() : split_sizes(x, sizes, axis));
  });
}

GraphKernel build_concat_from_sequence(NodeReader& node, Step& step) {
  connect_inputs(step, 1, 1, 1);
  return one_result([axis = node.required<std::int64_t>("axis"), stacks = node.flag("new_axis")](Values& in) {
    const Tensors& items = sequence_in(in, 0).items;
    if (items.empty()) fail("the sequence is empty");
    return Value{stacks ? stack(items, axis) : concat(items, axis)};
  });
}

GraphKernel build_optional(NodeReader& node, Step& step) {
  connect_inputs(step, 0, 1, 1);
  if (node.find<OpaqueAttribute>("type") == nullptr && !node.has_input(0))
    fail("it needs an input or the attribute 'type'");
  return one_result([](Values& in) { return in.empty() ? Value() : std::move(in[0]); });
}

bool holds_element(const Values& in) {
  return !in.empty() && (in[0].tensor.defined() || in[0].sequence != nullptr);
}

GraphKernel build_optional_has_element(NodeReader& node, Step& step) {
  connect_inputs(step, node.opset() < 18 ? 1 : 0, 1, 0);
  return one_result([](Values& in) { return Value{full({}, holds_element(in) ? 1 : 0, DType::boolean)}; });
}

GraphKernel build_optional_get_element(NodeReader& /*node*/, Step& step) {
  connect_inputs(step, 1, 1, 1);
  return one_result([](Values& in) {
    if (!holds_element(in)) fail("the optional is empty");
    return std::move(in[0]);
  });
}

}  // namespace

std::span<const GraphOp> sequence_ops() {
  static constexpr GraphOp table[] = {
      {"ConcatFromSequence", 11, build_concat_from_sequence},
      {"Optional", 15, build_optional},
      {"OptionalGetElement", 15, build_optional_get_element},
      {"OptionalHasElement", 15, build_optional_has_element},
      {"SequenceAt", 11, build_sequence_at},
      {"SequenceConstruct", 11, build_sequence_construct},
      {"SequenceEmpty", 11, build_sequence_empty},
      {"SequenceErase", 11, build_sequence_erase},
      {"SequenceInsert", 11, build_sequence_insert},
      {"SequenceLength", 11, build_sequence_length},
      {"SplitToSequence", 11, build_split_to_sequence},
  };
  return table;
}

}  // namespace tape::detail::importer
