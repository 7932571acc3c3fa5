#include "ops/support.h"
#include "tape/nn/model_plan.h"

namespace tape {
namespace detail {
namespace {

ModelFunction one_after_another(std::vector<SequentialStep> steps) {
  return [steps = std::move(steps)](const Tensors& inputs, nn::Mode mode) {
    Tensor x = inputs[0];
    for (const SequentialStep& step : steps) x = step.run(std::move(x), mode);
    return Tensors{std::move(x)};
  };
}

}  // namespace

SequentialStep::SequentialStep(const nn::Model& model, Location where)
    : run([model, where](Tensor x, nn::Mode mode) {
        Tensors outputs = model({std::move(x)}, mode, where);
        const Call call("Sequential", where);
        if (outputs.size() != 1) fail("a step must have one output, but this model has {}", outputs.size());
        return std::move(outputs[0]);
      }) {}

SequentialStep::SequentialStep(Tensor (*op)(Operand), Location where)
    : run([op, where](Tensor x, nn::Mode /*mode*/) { return op(Operand(std::move(x), where)); }) {
  const Call call("Sequential", where);
  if (op == nullptr) fail("a step is null");
}

}  // namespace detail

namespace nn {

Sequential::Sequential(Input input, std::vector<detail::SequentialStep> steps, const LayerOptions& options,
                       detail::Location where)
    : Model({std::move(input)}, detail::one_after_another(std::move(steps)), options, where) {}

Tensor Sequential::operator()(Operand x, Mode mode) const {
  return Model::operator()({detail::tensor_of(x)}, mode, detail::Access::where(x))[0];
}

}  // namespace nn
}  // namespace tape
