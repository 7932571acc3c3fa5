// Ops that run subgraphs. They are C++ branches and loops around ops, so tapes see only what ran, and a trace
// unrolls them.
#include <algorithm>

#include "tape/api/trace_error.h"
#include "tape/io/diagnostics.h"
#include "tape/onnx/import/graph_op.h"
#include "tape/onnx/import/run.h"

namespace tape::detail::importer {
namespace {

// Its position among the step's blocks, once it is known to fit the node.
std::size_t checked_block(NodeReader& node, const Step& step, const char* attribute, std::size_t inputs,
                          std::size_t outputs) {
  node.required<Subgraph>(attribute);
  const auto block = std::ranges::find(step.blocks, attribute, &Block::attribute);
  if (block->inputs.size() != inputs || block->outputs.size() != outputs) {
    fail("'{}' has {} inputs and {} outputs, but the node needs {} and {}", attribute, block->inputs.size(),
         block->outputs.size(), inputs, outputs);
  }
  return block - step.blocks.begin();
}

template <class Read>
auto read_to_steer(const char* what, Read read) try {
  return read();
} catch (const TraceError&) {
  fail<TraceError>(
      "its {} depends on the elements of an input or of a trainable variable. Under compile or vmap it may "
      "depend only on shapes and constants, so call this model outside them",
      what);
}

bool read_condition(const Tensor& condition) {
  if (condition.dtype() != DType::boolean || condition.size() != 1)
    fail("its condition must be one boolean, but is {} of shape {}", condition.dtype(), condition.shape());
  return read_to_steer("condition", [&] { return condition.item<bool>(); });
}

Values values_between(Values& values, std::size_t first, std::size_t end) {
  Values taken;
  for (std::size_t i = first; i < end; ++i) taken.push_back(std::move(values[i]));
  return taken;
}

// With no iteration, only the body's declaration tells the type. An extent that it leaves open is 0.
Tensor stacked(const Tensors& items, const GraphValue& declared, std::int64_t axis) {
  if (!items.empty()) return stack(items, axis);
  if (!declared.dtype)
    fail("there is no iteration, and the body declares no type for {}", io::excerpt(declared.name));
  Ints extents = declared.extents.value_or(Ints());
  std::ranges::replace(extents, -1, 0);
  extents.insert(extents.begin() + (declared.extents ? resolve_axis(axis, Shape(extents), 1) : 0), 0);
  return zeros(extents, *declared.dtype);
}

// The last of a body's results are one more item for each list.
void collect_scan_outputs(const Values& results, std::vector<Tensors>& lists) {
  const std::size_t first = results.size() - lists.size();
  for (std::size_t i = 0; i < lists.size(); ++i)
    lists[i].push_back(tensor_in(results, first + i, "the body's output"));
}

// The body's inputs and outputs are the last ones of the node. The first `carried` of them go round.
void connect_body(Step& step, std::size_t inputs, std::size_t carried) {
  const Block& body = step.blocks[0];
  const std::size_t first_input = step.inputs.size() - inputs, first_parameter = body.inputs.size() - inputs;
  const std::size_t first_result = body.outputs.size() - step.outputs.size();
  require_inputs(step, first_input);
  for (std::size_t i = 0; i < inputs; ++i)
    add_flow(step, step.inputs[first_input + i].value, body.inputs[first_parameter + i]);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    const ValueId result = body.outputs[first_result + i].value;
    add_flow(step, result, step.outputs[i]);
    if (i >= carried) continue;
    add_flow(step, result, body.inputs[first_parameter + i]);
    add_flow(step, step.inputs[first_input + i].value, step.outputs[i]);
  }
}

void require_outputs(const Step& step, std::size_t carried) {
  if (step.outputs.size() < carried)
    fail("it carries {} values, but has {} outputs", carried, step.outputs.size());
}

GraphKernel build_if(NodeReader& node, Step& step) {
  if (step.inputs.size() > 1) fail("it has {} inputs, but takes at most 1", step.inputs.size());
  require_inputs(step, 0, 1);
  add_setting(step, 0);
  const std::size_t if_true = checked_block(node, step, "then_branch", 0, step.outputs.size());
  const std::size_t if_false = checked_block(node, step, "else_branch", 0, step.outputs.size());
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    for (const std::size_t branch : {if_true, if_false})
      add_flow(step, step.blocks[branch].outputs[i].value, step.outputs[i]);
  }
  return [if_true, if_false](Values& in, const Step& self, Run& run) {
    return run.run_block(self.blocks[read_condition(tensor_in(in, 0)) ? if_true : if_false], {});
  };
}

// A body may declare its iteration number and condition as lists of one.
Value body_scalar(const GraphValue& declared, std::int64_t value, DType dtype) {
  return {full(declared.extents && !declared.extents->empty() ? Shape{1} : Shape{}, value, dtype)};
}

// The body's condition counts also if the node has none, as in ONNX Runtime.
Values run_loop(Values& in, const Step& step, Run& run) {
  const Block& body = step.blocks[0];
  const std::size_t carried = body.inputs.size() - 2;
  const auto has_input = [&](std::size_t i) { return i < in.size() && step.inputs[i].value != no_value; };
  const std::int64_t most =
      has_input(0) ? read_to_steer("trip count", [&] { return integer_in(in, 0); }) : INT64_MAX;
  bool goes_on = !has_input(1) || read_condition(tensor_in(in, 1));

  // The carried values come after two places in the body's inputs, and after one in its outputs.
  Values state = values_between(in, 2, 2 + carried);
  std::vector<Tensors> lists(step.outputs.size() - carried);
  const Value yes = body_scalar(body.declared_inputs[1], 1, DType::boolean);
  for (std::int64_t i = 0; goes_on && i < most; ++i) {
    state.insert(state.begin(), {body_scalar(body.declared_inputs[0], i, DType::int64), yes});
    Values results = run.iterate(body, std::move(state));
    goes_on = i + 1 < most && read_condition(tensor_in(results, 0, "the body's output"));
    collect_scan_outputs(results, lists);
    state = values_between(results, 1, 1 + carried);
  }
  for (std::size_t i = 0; i < lists.size(); ++i)
    state.push_back({stacked(lists[i], body.declared_outputs[1 + carried + i], 0)});
  return state;
}

GraphKernel build_loop(NodeReader& node, Step& step) {
  const std::size_t carried = std::max<std::size_t>(step.inputs.size(), 2) - 2;
  require_outputs(step, carried);
  const Block& body = step.blocks[checked_block(node, step, "body", 2 + carried, 1 + step.outputs.size())];
  node.refuse_unread_attributes();
  connect_body(step, carried, carried);
  add_setting(step, 0);
  add_setting(step, 1);
  step.settings.push_back(body.outputs[0].value);
  return run_loop;
}

struct ScanSettings {
  std::size_t carried;
  Ints input_axes, input_directions, output_axes, output_directions;
};

Ints one_for_each(NodeReader& node, const char* name, std::size_t count) {
  const Ints* given = node.find<Ints>(name);
  if (given == nullptr) return Ints(count, 0);
  if (given->size() != count)
    fail("the attribute '{}' has {} entries, but needs {}", name, given->size(), count);
  return *given;
}

Ints scan_directions(NodeReader& node, const char* name, std::size_t count) {
  Ints directions = one_for_each(node, name, count);
  for (const std::int64_t direction : directions) {
    if (direction != 0 && direction != 1)
      fail("the attribute '{}' holds {}, but must hold 0 or 1", name, direction);
  }
  return directions;
}

Values run_scan(const ScanSettings& scan, Values& in, const Block& body, Run& run) {
  std::vector<Tensors> inputs, lists(scan.output_axes.size());
  for (std::size_t i = 0; i < scan.input_axes.size(); ++i) {
    inputs.push_back(unstack(tensor_in(in, scan.carried + i), scan.input_axes[i]));
    if (scan.input_directions[i] == 1) std::ranges::reverse(inputs[i]);
    if (inputs[i].size() != inputs[0].size())
      fail("it scans inputs of lengths {} and {}", inputs[0].size(), inputs[i].size());
  }
  Values state = values_between(in, 0, scan.carried);
  for (std::size_t position = 0; position < inputs[0].size(); ++position) {
    for (Tensors& items : inputs) state.push_back({std::move(items[position])});
    Values results = run.iterate(body, std::move(state));
    collect_scan_outputs(results, lists);
    state = values_between(results, 0, scan.carried);
  }
  for (std::size_t i = 0; i < lists.size(); ++i) {
    if (scan.output_directions[i] == 1) std::ranges::reverse(lists[i]);
    state.push_back({stacked(lists[i], body.declared_outputs[scan.carried + i], scan.output_axes[i])});
  }
  return state;
}

// Opset 8 scans each row of a batch on its own, up to a length that input 0 may give. Zeros follow.
Values run_batch_of_scans(const ScanSettings& scan, Values& in, const Step& step, Run& run) {
  const std::int64_t batch = tensor_in(in, in.size() - 1).dim(0), longest = in.back().tensor.dim(1);
  Ints lengths(batch, longest);
  if (step.inputs[0].value != no_value)
    lengths = read_to_steer("lengths", [&] { return Arguments{{tensor_in(in, 0)}}.integers(0); });
  for (std::size_t i = 1; i < in.size(); ++i) {
    const Tensor& x = tensor_in(in, i);
    if (x.dim(0) != std::ssize(lengths) || (i > scan.carried && x.dim(1) != longest))
      fail("input {} has shape {}, but there are {} sequences of {}", i, x.shape(), lengths.size(), longest);
  }
  std::vector<Tensors> rows(step.outputs.size());
  for (std::int64_t row = 0; row < batch; ++row) {
    if (lengths[row] < 1 || lengths[row] > longest)
      fail("a length is {}, but must be from 1 to {}", lengths[row], longest);
    Values own;
    for (std::size_t i = 1; i < in.size(); ++i)
      own.push_back({i > scan.carried ? slice(in[i].tensor[row], 0, 0, lengths[row]) : in[i].tensor[row]});
    const Values results = run_scan(scan, own, step.blocks[0], run);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const Tensor& y = tensor_in(results, i, "the body's output");
      Paddings widths(y.rank());
      if (i >= scan.carried) widths[0].second = longest - lengths[row];
      rows[i].push_back(pad(y, widths));
    }
  }
  Values outputs;
  for (const Tensors& items : rows) outputs.push_back({stack(items)});
  return outputs;
}

GraphKernel build_scan(NodeReader& node, Step& step) {
  const bool has_batch = node.opset() < 9;
  const std::int64_t inputs = std::ssize(step.inputs) - (has_batch ? 1 : 0);
  const auto scanned = node.required<std::int64_t>("num_scan_inputs");
  if (scanned < 1 || scanned > inputs)
    fail("the attribute 'num_scan_inputs' is {}, but must be from 1 to {}", scanned, inputs);
  const std::size_t carried = inputs - scanned;
  require_outputs(step, carried);
  checked_block(node, step, "body", inputs, step.outputs.size());
  const std::size_t gathered = step.outputs.size() - carried;
  const ScanSettings scan =
      has_batch ? ScanSettings{carried, Ints(scanned), scan_directions(node, "directions", scanned),
                               Ints(gathered), Ints(gathered)}
                : ScanSettings{carried, one_for_each(node, "scan_input_axes", scanned),
                               scan_directions(node, "scan_input_directions", scanned),
                               one_for_each(node, "scan_output_axes", gathered),
                               scan_directions(node, "scan_output_directions", gathered)};
  node.refuse_unread_attributes();
  connect_body(step, inputs, carried);
  if (has_batch) add_setting(step, 0);
  return [scan, has_batch](Values& in, const Step& self, Run& run) {
    return has_batch ? run_batch_of_scans(scan, in, self, run) : run_scan(scan, in, self.blocks[0], run);
  };
}

Values run_sequence_map(Values& in, const Step& step, Run& run) {
  const Block& body = step.blocks[0];
  const Sequence& first = sequence_in(in, 0);
  for (const Value& input : in) {
    if (input.sequence != nullptr && input.sequence->items.size() != first.items.size())
      fail("it maps sequences of lengths {} and {}", first.items.size(), input.sequence->items.size());
  }
  Values outputs;
  for (const GraphValue& declared : body.declared_outputs)
    outputs.push_back({{}, std::make_shared<Sequence>(Sequence{declared.dtype.value_or(first.dtype), {}})});
  for (std::size_t position = 0; position < first.items.size(); ++position) {
    Values items;
    for (const Value& input : in)
      items.push_back({input.sequence != nullptr ? input.sequence->items[position] : input.tensor});
    const Values results = run.iterate(body, std::move(items));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& item = tensor_in(results, i, "the body's output");
      if (position == 0) outputs[i].sequence->dtype = item.dtype();
      add_to_sequence(*outputs[i].sequence, position, item);
    }
  }
  return outputs;
}

GraphKernel build_sequence_map(NodeReader& node, Step& step) {
  require_inputs(step, 0, 1);
  checked_block(node, step, "body", step.inputs.size(), step.outputs.size());
  node.refuse_unread_attributes();
  connect_body(step, step.inputs.size(), 0);
  return run_sequence_map;
}

}  // namespace

std::span<const GraphOp> control_flow_ops() {
  static constexpr GraphOp table[] = {
      {"If", 1, build_if},
      {"Loop", 1, build_loop},
      {"Scan", 8, build_scan},
      {"SequenceMap", 17, build_sequence_map},
  };
  return table;
}

}  // namespace tape::detail::importer
