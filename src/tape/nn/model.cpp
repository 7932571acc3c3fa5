#include "ops/support.h"
#include "tape/dispatch/interceptor.h"
#include "tape/nn/model_plan.h"

namespace tape {
namespace detail {
namespace {

// Refuses a layer or a variable that the trial did not see: it would be neither trained, frozen nor saved.
class ModelGuard final : public Interceptor {
 public:
  ModelGuard(const LayerCore& model, Location where) : model_(model), site_{model.kind(), where} {}

  Tensor read(const Variable& state, Reading reading) override {
    if (reading == Reading::use) require_known(state);
    return Interceptor::read(state, reading);
  }
  Tensor& claim(const Variable& state) override {
    require_known(state);
    return Interceptor::claim(state);
  }
  void enter(const LayerCore& layer) override {
    if (!model_.holds(&layer)) refuse(fmt::format("a {} layer '{}'", layer.kind(), layer.key()));
    Interceptor::enter(layer);
  }
  // Construction saw no rule of an accumulator outside, just as it saw none of a tape's.
  Interceptor* for_rules_of(std::uint64_t birth) override { return unless_outside(birth); }

 private:
  void require_known(const Variable& state) const {
    if (Access::cell(state).kind != StateKind::variable || model_.holds(&Access::cell(state))) return;
    refuse(fmt::format("a variable {}of shape {}", state.name().empty() ? "" : "'" + state.name() + "' ",
                       printable(state.shape())));
  }
  [[noreturn]] void refuse(const std::string& stranger) const {
    const ScopedValue blamed(this_thread.call, &site_);
    fail(
        "the function uses {} that construction did not see; make layers and variables outside the function, "
        "and use them whatever the data",
        stranger);
  }

  const LayerCore& model_;
  CallSite site_;
};

void check_model_inputs(const std::vector<nn::Input>& declared, const Tensors& given) {
  if (given.size() != declared.size())
    fail("the model takes {} inputs, but got {}", declared.size(), given.size());
  const auto fits = [](std::int64_t extent, std::int64_t wanted) {
    return wanted == nn::any_extent || extent == wanted;
  };
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!given[i].defined()) fail("input {} is undefined", i);
    const Shape& shape = given[i].shape();
    const Shape& wanted = declared[i].shape_without_batch;
    if (shape.size() == 0 || !std::equal(shape.begin() + 1, shape.end(), wanted.begin(), wanted.end(), fits))
      fail("input {} has shape {}, but must be a batch axis and then {}", i, shape, wanted);
    if (given[i].dtype() != declared[i].dtype)
      fail("input {} is {}, but must be {}; convert with cast", i, given[i].dtype(), declared[i].dtype);
  }
}

}  // namespace

std::shared_ptr<const ModelPlan> plan_model(ModelPlan plan, const nn::LayerOptions& options, Location where) {
  constexpr LayerKind kind{"Model", "model"};
  const Call call(kind.name, where);
  check_layer_options(kind, options);
  if (!plan.function) fail("the function is empty");
  try_function(plan);
  plan.members = with_modules_for_their_parts(plan);
  plan.core = std::make_shared<LayerCore>(kind, options, join_members(plan.members));
  return std::make_shared<ModelPlan>(std::move(plan));
}

Tensors run_model_function(const ModelFunction& function, const Tensors& inputs, nn::Mode mode) {
  Tensors outputs;
  {
    const UserCode user_code;
    outputs = function(inputs, mode);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) fail("output {} of the function is undefined", i);
  }
  return outputs;
}

}  // namespace detail

namespace nn {

Model::Model(std::vector<Input> inputs, std::function<Tensors(const Tensors&, Mode)> function,
             const LayerOptions& options, detail::Location where)
    : Model(detail::plan_model({std::move(inputs), std::move(function)}, options, where)) {}

Model::Model(std::shared_ptr<const detail::ModelPlan> plan) : Layer(plan->core), plan_(std::move(plan)) {}

Tensors Model::operator()(const Tensors& inputs, Mode mode, detail::Location where) const {
  using namespace detail;
  const LayerCall call(*this, where);
  check_model_inputs(plan_->inputs, inputs);
  ModelGuard guard(*plan_->core, where);
  return call.results(run_model_function(plan_->function, inputs, mode));
}

}  // namespace nn
}  // namespace tape
