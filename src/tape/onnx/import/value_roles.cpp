#include "tape/onnx/import/value_roles.h"

#include <algorithm>
#include <cmath>

namespace tape::detail::importer {
namespace {

using Marks = std::vector<bool>;

// Also marks all that a marked value leads to, or with `&Flow::to, &Flow::from` all that it comes from.
Marks spread(Marks marks, std::vector<Flow> flows, ValueId Flow::* source, ValueId Flow::* target) {
  std::ranges::sort(flows, {}, source);
  std::vector<ValueId> pending;
  for (ValueId value = 0; value < marks.size(); ++value) {
    if (marks[value]) pending.push_back(value);
  }
  while (!pending.empty()) {
    const auto onward = std::ranges::equal_range(flows, pending.back(), {}, source);
    pending.pop_back();
    for (const Flow& flow : onward) {
      if (!marks[flow.*target]) pending.push_back(flow.*target);
      marks[flow.*target] = true;
    }
  }
  return marks;
}

bool is_product(std::string_view type) {
  return type == "Conv" || type == "ConvTranspose" || type == "Gemm" || type == "MatMul" || type == "Einsum";
}

bool takes_weights(std::string_view type) {
  return is_product(type) || type.ends_with("Normalization") || type == "PRelu" || type == "LSTM" ||
         type == "GRU" || type == "RNN";
}

// A step is a value too, between its inputs and its outputs, so that the flows are as many as both together.
class FlowChart {
 public:
  explicit FlowChart(const Plan& plan) : count_(plan.constants.size()), from_product_(count_) {
    for_each_step(plan.main,
                  [&](const Step& step) { step.graph_kernel ? add_graph_step(step) : add_step(step); });
  }

  ValueRoles roles(const Block& main) {
    std::vector<ValueId> outputs;
    outputs.reserve(main.outputs.size());
    for (const Use& output : main.outputs) outputs.push_back(output.value);
    ValueRoles roles{sources_of(outputs, gradients_), sources_of(weights_, rearrangements_), {}};
    const Marks is_fixed = sources_of(fixed_, moves_);
    for (ValueId value = 0; value < count_; ++value)
      roles.may_train[value] = roles.may_train[value] && !is_fixed[value];

    std::vector<Flow> unwaved = gradients_;
    std::erase_if(unwaved, [&](const Flow& flow) { return std::ranges::binary_search(waves_, flow.to); });
    roles.is_only_angle = sources_of(outputs, unwaved);
    roles.is_only_angle.flip();

    const Marks is_live = spread(marked(main.inputs), elements_, &Flow::from, &Flow::to);
    std::erase_if(settings_, [&](ValueId value) { return is_live[value]; });
    roles.steers = sources_of(settings_, elements_);
    return roles;
  }

 private:
  Marks marked(const std::vector<ValueId>& values) const {
    Marks marks(count_);
    for (const ValueId value : values) marks[value] = true;
    return marks;
  }
  Marks sources_of(const std::vector<ValueId>& values, const std::vector<Flow>& flows) const {
    return spread(marked(values), flows, &Flow::to, &Flow::from);
  }

  void add_graph_step(const Step& step) {
    for (std::vector<Flow>* flows : {&gradients_, &moves_, &rearrangements_, &elements_})
      flows->insert(flows->end(), step.flows.begin(), step.flows.end());
    for (std::vector<ValueId>* values : {&fixed_, &settings_})
      values->insert(values->end(), step.settings.begin(), step.settings.end());
  }

  void add_step(const Step& step) {
    const ValueId self = count_++;
    const std::string& type = step.node->op.type;
    const bool is_built_in = step.spec != nullptr;
    if (is_built_in && (type == "Sin" || type == "Cos")) waves_.push_back(self);
    const bool moves =
        is_built_in && (step.kind == OpKind::selection || step.spec->kind == OpKind::conversion);
    const bool adds_bias =
        is_built_in && type == "Add" &&
        std::ranges::any_of(step.inputs, [&](const Use& use) { return from_product_[use.value]; });
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      const ValueId value = step.inputs[i].value;
      const InputRole role = step.role(i);
      if (value == no_value || role == InputRole::pattern) continue;
      elements_.push_back({value, self});
      if (moves) moves_.push_back({value, self});
      // What is broadcast on its way to a layer is no weight, but something like a first state of zeros.
      if (moves && type != "Expand") rearrangements_.push_back({value, self});
      if (role != InputRole::setting && step.kind != OpKind::discrete) gradients_.push_back({value, self});
      if (role != InputRole::data) fixed_.push_back(value);
      // Range reads all three of its inputs to find its length.
      if (role == InputRole::setting || type == "Range") settings_.push_back(value);
      if (!is_built_in || adds_bias || takes_weights(type)) weights_.push_back(value);
    }
    for (const ValueId output : step.outputs) {
      if (output == no_value) continue;
      for (std::vector<Flow>* flows : {&gradients_, &moves_, &rearrangements_, &elements_})
        flows->push_back({self, output});
      from_product_[output] = is_product(type);
    }
  }

  std::size_t count_;
  Marks from_product_;
  // The ways that a gradient can go back, that elements go unchanged, the same without broadcasts, and
  // that they have any effect.
  std::vector<Flow> gradients_, moves_, rearrangements_, elements_;
  std::vector<ValueId> fixed_, settings_, weights_;
  std::vector<ValueId> waves_;  // the steps that are a Sin or a Cos, in order
};

}  // namespace

ValueRoles find_value_roles(const Plan& plan) { return FlowChart(plan).roles(plan.main); }

bool looks_like_constant(const std::string& name, const Tensor& value, const ValueRoles& roles, ValueId id) {
  for (const char* ending : {"weight", "bias", "gamma", "beta"}) {
    if (name.ends_with(ending)) return false;
  }
  // As a rotary embedding has them. Exporters multiply them with the positions in a MatMul.
  if (roles.is_only_angle[id] && std::ranges::count(value.shape(), value.size()) > 0) return true;
  if (roles.is_layer_weight[id]) return false;
  constexpr std::int64_t most_sampled = 4096;
  const std::int64_t stride = value.size() / most_sampled + 1;
  const std::vector<double> sample =
      slice(reshape(value, {value.size()}), 0, 0, value.size(), stride).to_vector<double>();
  const auto is_round = [](double x) { return std::fmod(x, 1.0 / 32) == 0; };
  // A grid of n by n repeats about n numbers. Any three count too, such as a mean for each colour.
  const std::size_t distinct = std::set(sample.begin(), sample.end()).size();
  return distinct * distinct < 4 * sample.size() || std::ranges::all_of(sample, is_round);
}

}  // namespace tape::detail::importer
