#include "ops/optimizer_step.h"

#include <cmath>

#include "tape/api/trace_error.h"
#include "tape/core/dense_input.h"

namespace tape::detail {
namespace {

// From the weight, the moments, the gradient, the learning rate and the step, to the next weight and moments.
struct OptimizerStep {
  static constexpr const char* name = "optimizer_step";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  static constexpr InputMask reusable = every_input;
  static constexpr bool crosses_devices = true;
  UpdateSettings settings;

  void attributes(AttributeList& list) const {
    list.choice("rule", settings.rule, {"sgd", "momentum", "nesterov", "adam", "rms_prop"});
    list("weight_decay", settings.weight_decay)("first_decay", settings.first_decay);
    list("second_decay", settings.second_decay)("epsilon", settings.epsilon);
  }
  static Structure structure() { return {OpKind::update}; }
  static Specs infer(Inputs in) {
    Specs specs;
    for (std::size_t i = 0; i + 3 < in.size(); ++i) specs.push_back(in[i]);
    return specs;
  }
  void compute(Backend& backend, Inputs in, Views out) const {
    const DenseInput gradient(in[out.size()]);
    for (std::size_t i = 0; i < out.size(); ++i) {
      if (out[i]->data != in[i].data) backend.copy(in[i], *out[i]);
    }
    UpdateStep step{settings, *in[out.size() + 1].as<double>()};
    if (step.rule == UpdateSettings::Rule::adam) {
      const double count = *in[out.size() + 2].as<double>();
      step.first_correction = 1 - std::pow(step.first_decay, count);
      step.second_correction = 1 - std::pow(step.second_decay, count);
    }
    backend.update(step, *gradient, *out[0], out.subspan(1));
  }
  static TensorList batch(Batch& inputs) {
    const std::size_t rate = inputs.input_count() - 2;
    if (inputs.is_mapped(rate) || inputs.is_mapped(rate + 1))
      fail<TraceError>("the examples of a vmap must share an optimizer's learning rate and step count");
    for (std::size_t i = 0; i < rate; ++i) inputs.map(i);
    return inputs.run_same_op();
  }
};

// Dispatch costs a small variable three times what its step does. With nobody looking, and every buffer
// reusable, it has nothing to do but call the kernel.
bool step_directly(const OptimizerStep& op, const optim::Update& update) {
  if (this_thread.interceptor != nullptr || this_thread.runner != nullptr) return false;
  std::array<const View*, 6> views{&impl_of(update.weight)};
  std::size_t count = 1;
  for (const Tensor& slot : update.slots) views.at(count++) = &impl_of(slot);
  const Views outputs(views.data(), count);
  for (const Tensor* input : {&update.gradient, &update.learning_rate, &update.step})
    views.at(count++) = &impl_of(*input);
  const Inputs in({views.data(), count}, nullptr);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!in[i].owns_buffer()) return false;
  }
  op.compute(backend_for(in[0].device), in, outputs);
  return true;
}

}  // namespace

void fused_step(const UpdateSettings& settings, optim::Update& update) {
  if (step_directly({settings}, update)) return;
  InputList list;
  list.add(update.weight, &update.weight);
  for (Tensor& slot : update.slots) list.add(slot, &slot);
  for (const Tensor* input : {&update.gradient, &update.learning_rate, &update.step}) list.add(*input);
  TensorList next = apply_several(OptimizerStep{settings}, list.inputs());
  update.weight = std::move(next[0]);
  for (std::size_t i = 0; i < update.slots.size(); ++i) update.slots[i] = std::move(next[i + 1]);
}

}  // namespace tape::detail
