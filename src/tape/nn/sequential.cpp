#include "ops/support.h"
#include "tape/nn/model_plan.h"

namespace tape {
namespace detail {
namespace {

// A user's module does not tell the model of its call, so this does: before, for the order, and after, for
// the shape.
Tensor run_sequential_step(const SequentialStep& step, Tensor x, nn::Mode mode) {
  if (!step.called || !Access::core(*step.called).is_users_module()) return step.run(std::move(x), mode);
  static_cast<void>(LayerCall(*step.called, step.listed_at));
  x = step.run(std::move(x), mode);
  return LayerCall(*step.called, step.listed_at).result(std::move(x));
}

ModelPlan one_after_another(nn::Input input, std::vector<SequentialStep> steps) {
  ModelPlan plan{.inputs = {std::move(input)}};
  for (const SequentialStep& step : steps) {
    if (step.called) plan.steps.insert(&Access::core(*step.called));
  }
  plan.function = [steps = std::move(steps)](const Tensors& inputs, nn::Mode mode) {
    Tensor x = inputs[0];
    for (const SequentialStep& step : steps) x = run_sequential_step(step, std::move(x), mode);
    return Tensors{std::move(x)};
  };
  return plan;
}

}  // namespace

SequentialStep::SequentialStep(const nn::Model& model, Location where)
    : run([model, where](Tensor x, nn::Mode mode) {
        Tensors outputs = model({std::move(x)}, mode, where);
        const Call call("Sequential", where);
        if (outputs.size() != 1) fail("a step must have one output, but this model has {}", outputs.size());
        return std::move(outputs[0]);
      }),
      called(model) {}

SequentialStep::SequentialStep(Tensor (*op)(Operand), Location where)
    : run([op, where](Tensor x, nn::Mode /*mode*/) { return op(Operand(std::move(x), where)); }) {
  const Call call("Sequential", where);
  if (op == nullptr) fail("a step is null");
}

}  // namespace detail

namespace nn {

Sequential::Sequential(Input input, std::vector<detail::SequentialStep> steps, const LayerOptions& options,
                       detail::Location where)
    : Model(detail::plan_model(detail::one_after_another(std::move(input), std::move(steps)), options,
                               where)) {}

Tensor Sequential::operator()(Operand x, Mode mode) const {
  return Model::operator()({detail::tensor_of(x)}, mode, detail::Access::where(x))[0];
}

}  // namespace nn
}  // namespace tape
