#include "tape/onnx/import/op.h"

#include <algorithm>

#include "tape/core/fork.h"
#include "tape/io/diagnostics.h"

namespace tape::detail::importer {

Tensor Arguments::scalar(std::size_t i) const {
  const Tensor& x = tensors[i];
  if (x.size() != 1) fail("input {} must have one element, but has shape {}", i, x.shape());
  return x.rank() == 0 ? x : reshape(x, {});
}

std::int64_t Arguments::integer(std::size_t i) const {
  require_index(tensors[i].dtype());
  return scalar(i).item<std::int64_t>();
}

Ints Arguments::integers(std::size_t i) const {
  if (!has(i)) return {};
  const Tensor& x = tensors[i];
  if (!is_index(x.dtype()) || x.rank() > 1)
    fail("input {} must be a list of integers, but is {} of shape {}", i, x.dtype(), x.shape());
  return x.to_vector<std::int64_t>();
}

std::vector<double> Arguments::reals(std::size_t i) const {
  return has(i) ? tensors[i].to_vector<double>() : std::vector<double>();
}

Results::Results(Tensor only) { tensors.push_back(std::move(only)); }

std::optional<Ints> MovedList::operator()(const Arguments& in) const {
  return in.has(position) ? in.integers(position) : attribute;
}

NodeReader::NodeReader(const GraphNode& node, std::int64_t opset, OpKind kind, Tensors constants,
                       std::vector<NarrowType> narrow)
    : node_(node), opset_(opset), kind_(kind), constants_(std::move(constants)), narrow_(std::move(narrow)) {
  // A later opset may change what an op means and leave the node as it is, as 13 did to Softmax.
  if (opset > newest_opset)
    fail("opset {} is not handled; export the model with at most {}", opset, newest_opset);
}

void NodeReader::require_input(std::size_t i) const {
  if (!has_input(i)) fail("it needs input {} in opset {}", i, opset_);
}

void NodeReader::refuse_inputs_from(std::size_t first) const {
  for (std::size_t i = first; i < node_.inputs.size(); ++i) {
    if (has_input(i)) fail("it has no input {} in opset {}", i, opset_);
  }
}

bool NodeReader::wants_outputs_from(std::size_t first) const {
  for (std::size_t i = first; i < node_.outputs.size(); ++i) {
    if (!node_.outputs[i].empty()) return true;
  }
  return false;
}

void NodeReader::mark_read(std::string_view name) { read_.emplace(name); }

std::int64_t NodeReader::integer(std::string_view name, std::int64_t fallback) {
  const auto* value = find<std::int64_t>(name);
  return value != nullptr ? *value : fallback;
}

bool NodeReader::flag(std::string_view name, bool fallback) {
  const std::int64_t value = integer(name, fallback ? 1 : 0);
  if (value != 0 && value != 1) fail("the attribute '{}' is {}, but must be 0 or 1", name, value);
  return value == 1;
}

double NodeReader::real(std::string_view name, float fallback) {
  const auto* value = find<float>(name);
  return value != nullptr ? *value : fallback;
}

Ints NodeReader::integers(std::string_view name) {
  const auto* values = find<Ints>(name);
  return values != nullptr ? *values : Ints();
}

std::string_view NodeReader::choice(std::string_view name, std::initializer_list<std::string_view> options) {
  const auto* value = find<std::string>(name);
  if (value == nullptr) return *options.begin();
  std::string listed;
  for (const std::string_view option : options) {
    if (option == *value) return option;
    listed.append(listed.empty() ? "" : ", ").append(option);
  }
  fail("the attribute '{}' is {}, which is not handled; it may be {}", name, io::excerpt(*value), listed);
}

const ElementFormat* NodeReader::format(std::string_view name) try {
  const std::int64_t code = integer(name, 0);
  return code != 0 ? &element_format(code) : nullptr;
} catch (const FileError& error) {
  fail("the attribute '{}': {}", name, error.what());
}

std::optional<DType> NodeReader::dtype(std::string_view name) {
  const ElementFormat* named = format(name);
  if (named == nullptr) return std::nullopt;
  if (named->encoding != Encoding::native)
    fail("the attribute '{}' is {}, which is not handled by this op", name, named->name);
  return named->dtype;
}

void NodeReader::set_result_type(const ElementFormat* format) {
  result_type_ = format != nullptr && format->encoding != Encoding::native ? format : nullptr;
}

void NodeReader::want_generator(std::optional<std::uint64_t> seed) {
  wants_generator_ = true;
  seed_ = seed;
}

MovedList NodeReader::moved_list(std::string_view name, std::size_t position, std::int64_t input_since,
                                 bool needed) {
  if (opset_ >= input_since) {
    if (node_.attributes.contains(name))
      fail("the attribute '{}' became input {} in opset {}", name, position, input_since);
    if (needed) require_input(position);
    return {std::nullopt, position};
  }
  refuse_inputs_from(position);
  const Ints* values = needed ? &required<Ints>(name) : find<Ints>(name);
  return {values != nullptr ? std::optional(*values) : std::nullopt, position};
}

void NodeReader::refuse_unread_attributes() const {
  for (const auto& entry : node_.attributes) {
    if (!read_.contains(entry.first))
      fail("the attribute {} is not handled in opset {}", io::excerpt(entry.first), opset_);
  }
}

InputRole OpSpec::role(std::size_t input) const {
  if (inputs.ends_with('*')) return static_cast<InputRole>(inputs.front());
  return static_cast<InputRole>(inputs[input < inputs.find('|') ? input : input + 1]);
}

void OpSpec::check_counts(const GraphNode& node) const {
  const std::size_t given = node.inputs.size();
  const bool repeats = inputs.ends_with('*');
  const std::size_t bar = inputs.find('|');
  const std::size_t needed = repeats ? std::max<std::size_t>(given, 1) : std::min(bar, inputs.size());
  const std::size_t most = repeats ? given : inputs.size() - (bar != std::string_view::npos ? 1 : 0);
  if (given > most) fail("it has {} inputs, but takes at most {}", given, most);
  for (std::size_t i = 0; i < needed; ++i) {
    if (i >= given || node.inputs[i].empty()) fail("it needs input {}", i);
  }
  if (node.outputs.size() > outputs)
    fail("it has {} outputs, but gives at most {}", node.outputs.size(), outputs);
}

namespace {

std::map<std::string_view, const OpSpec*> list_built_ins() {
  std::map<std::string_view, const OpSpec*> ops;
  for (const auto table : {activation_ops(),    arithmetic_ops(),
                           attention_ops(),     bitwise_ops(),
                           convolution_ops(),   creation_ops(),
                           detection_ops(),     indexing_ops(),
                           layout_ops(),        loss_ops(),
                           normalization_ops(), pooling_ops(),
                           quantization_ops(),  quantized_product_ops(),
                           random_ops(),        recurrent_ops(),
                           reduction_ops(),     resize_ops(),
                           sampling_ops(),      signal_ops(),
                           stateful_ops(),      unfolded_ops()}) {
    for (const OpSpec& op : table) ops[op.type] = &op;
  }
  return ops;
}

}  // namespace

const OpSpec* find_built_in(const OpName& name) {
  const auto& by_type = made_once<list_built_ins>();
  const auto entry = by_type.find(name.type);
  return name.domain.empty() && entry != by_type.end() ? entry->second : nullptr;
}

Kernel unary_kernel(Tensor (*function)(Operand)) {
  return [function](Arguments& in) { return function(in.take(0)); };
}

Kernel binary_kernel(Tensor (*function)(Operand, Operand)) {
  return [function](Arguments& in) { return function(in.take(0), in.take(1)); };
}

}  // namespace tape::detail::importer
