#include "ops/support.h"
#include "tape/dispatch/interceptor.h"
#include "tape/nn/model_plan.h"

namespace tape {
namespace detail {
namespace {

// Refuses a layer or a variable that the trial did not see: it would be neither trained, frozen nor saved.
class ModelGuard final : public StateInterceptor, public LayerListener {
 public:
  ModelGuard(const ModelPlan& plan, Location where) : plan_(plan), site_{plan.core->kind(), where} {}

  Tensor read(const Variable& variable) override {
    require_known(variable);
    return read_through(outer_interceptor_, variable);
  }
  bool allows_write(const Variable& variable) override {
    require_known(variable);
    return write_allowed(outer_interceptor_, variable);
  }
  RngState draw(RngState& generator) override { return draw_through(outer_interceptor_, generator); }
  // Construction saw no rule of an accumulator outside, just as it saw none of a tape's.
  StateInterceptor* for_rules_of(std::uint64_t birth) override {
    if (birth > newest_outside_) return this;
    return outer_interceptor_ != nullptr ? outer_interceptor_->for_rules_of(birth) : nullptr;
  }

  void enter(const LayerCore& layer) override {
    if (!plan_.parts.contains(&layer)) refuse(fmt::format("a {} layer '{}'", layer.kind(), layer.key()));
    if (outer_listener_ != nullptr) outer_listener_->enter(layer);
  }
  void leave() noexcept override {
    if (outer_listener_ != nullptr) outer_listener_->leave();
  }
  void produced(const LayerCore& /*layer*/, std::span<const Tensor> /*outputs*/) override {}

 private:
  void require_known(const Variable& variable) const {
    if (plan_.parts.contains(&Access::cell(variable))) return;
    refuse(fmt::format("a variable {}of shape {}",
                       variable.name().empty() ? "" : "'" + variable.name() + "' ",
                       printable(variable.shape())));
  }
  [[noreturn]] void refuse(const std::string& stranger) const {
    const ScopedValue blamed(this_thread.call, &site_);
    fail(
        "the function uses {} that construction did not see; make layers and variables outside the function, "
        "and use them whatever the data",
        stranger);
  }

  const ModelPlan& plan_;
  CallSite site_;
  StateInterceptor* outer_interceptor_ = this_thread.interceptor;
  LayerListener* outer_listener_ = layer_listener;
  std::uint64_t newest_outside_ = Tracker::newest_birth();
};

std::shared_ptr<const ModelPlan> plan_model(std::vector<nn::Input> inputs, ModelFunction function,
                                            const nn::LayerOptions& options, Location where) {
  const Call call("Model", where);
  if (!function) fail("the function is empty");
  auto plan = std::make_shared<ModelPlan>(ModelPlan{std::move(inputs), std::move(function)});
  plan->members = find_members(plan->inputs, plan->function);
  plan->core = std::make_shared<LayerCore>("Model", "model", options.name, join_members(plan->members));
  for (const auto& entry : plan->core->contents().variables) plan->parts.insert(&Access::cell(entry.value));
  for (const auto& layer : plan->core->contents().layers) plan->parts.insert(layer.get());
  return plan;
}

void check_model_inputs(const std::vector<nn::Input>& declared, const Tensors& given) {
  if (given.size() != declared.size())
    fail("the model takes {} inputs, but got {}", declared.size(), given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!given[i].defined()) fail("input {} is undefined", i);
    const Shape& shape = given[i].shape();
    const Shape& wanted = declared[i].shape_without_batch;
    if (shape.size() == 0 || !std::equal(shape.begin() + 1, shape.end(), wanted.begin(), wanted.end()))
      fail("input {} has shape {}, but must be a batch axis and then {}", i, shape, wanted);
    if (given[i].dtype() != declared[i].dtype)
      fail("input {} is {}, but must be {}; convert with cast", i, given[i].dtype(), declared[i].dtype);
  }
}

}  // namespace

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
    : Model(detail::plan_model(std::move(inputs), std::move(function), options, where)) {}

Model::Model(std::shared_ptr<const detail::ModelPlan> plan) : Layer(plan->core), plan_(std::move(plan)) {}

Tensors Model::operator()(const Tensors& inputs, Mode mode, detail::Location where) const {
  using namespace detail;
  const LayerCall call(*this, where);
  check_model_inputs(plan_->inputs, inputs);
  ModelGuard guard(*plan_, where);
  const ScopedValue<StateInterceptor*> intercepted(this_thread.interceptor, &guard);
  const ScopedValue<LayerListener*> heard(layer_listener, &guard);
  return call.results(run_model_function(plan_->function, inputs, mode));
}

}  // namespace nn
}  // namespace tape
