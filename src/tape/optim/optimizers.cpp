#include "ops/optimizer_step.h"
#include "tape/optim/optimizer_core.h"

namespace tape {
namespace detail {
namespace {

std::shared_ptr<OptimizerCore> make_stock(Variables variables, const UpdateSettings& settings,
                                          optim::CustomOptions options,
                                          RowSteps row_steps = RowSteps::never) {
  const auto rule = [settings](optim::Update& update, const optim::GroupOptions& group) {
    UpdateSettings own = settings;
    own.weight_decay = group.weight_decay.value_or(settings.weight_decay);
    fused_step(own, update);
  };
  return std::make_shared<OptimizerCore>(
      std::move(variables), UpdateRule{.apply = rule,
                                       .options = std::move(options),
                                       .in_place = true,
                                       .has_weight_decay = settings.rule != UpdateSettings::Rule::rms_prop,
                                       .weight_decay = settings.weight_decay,
                                       .row_steps = row_steps});
}

std::shared_ptr<OptimizerCore> make_sgd(Variables variables, const optim::SgdOptions& options) {
  using Rule = UpdateSettings::Rule;
  const Call call("Sgd");
  check_setting("momentum", options.momentum, 0, unbounded);
  check_setting("weight_decay", options.weight_decay, 0, unbounded);
  if (options.nesterov && options.momentum == 0) fail("nesterov needs a momentum above 0");
  const Rule rule = options.nesterov ? Rule::nesterov : options.momentum > 0 ? Rule::momentum : Rule::sgd;
  optim::CustomOptions named{options.learning_rate};
  if (rule != Rule::sgd) named.slots = {"velocity"};
  return make_stock(std::move(variables),
                    {.rule = rule, .weight_decay = options.weight_decay, .first_decay = options.momentum},
                    named, rule == Rule::sgd ? RowSteps::if_same : RowSteps::never);
}

std::shared_ptr<OptimizerCore> make_adam(Variables variables, const optim::AdamOptions& options) {
  const Call call("Adam");
  check_setting("beta1", options.beta1, 0, 1);
  check_setting("beta2", options.beta2, 0, 1);
  check_setting("epsilon", options.epsilon, 0, unbounded);
  check_setting("weight_decay", options.weight_decay, 0, unbounded);
  const UpdateSettings settings{.rule = UpdateSettings::Rule::adam,
                                .weight_decay = options.weight_decay,
                                .first_decay = options.beta1,
                                .second_decay = options.beta2,
                                .epsilon = options.epsilon};
  return make_stock(std::move(variables), settings,
                    {options.learning_rate, {"first_moment", "second_moment"}},
                    options.lazy ? RowSteps::always : RowSteps::never);
}

std::shared_ptr<OptimizerCore> make_rms_prop(Variables variables, const optim::RmsPropOptions& options) {
  const Call call("RmsProp");
  check_setting("decay", options.decay, 0, 1);
  check_setting("epsilon", options.epsilon, 0, unbounded);
  const UpdateSettings settings{
      .rule = UpdateSettings::Rule::rms_prop, .second_decay = options.decay, .epsilon = options.epsilon};
  return make_stock(std::move(variables), settings, {options.learning_rate, {"second_moment"}});
}

}  // namespace
}  // namespace detail

namespace optim {

Optimizer::Optimizer(std::shared_ptr<detail::OptimizerCore> core) : core_(std::move(core)) {}

Tensor Optimizer::minimize(const std::function<Tensor()>& loss) { return core_->minimize(loss); }

void Optimizer::apply(const Tensors& gradients) {
  const detail::Call call("apply");
  core_->apply(gradients);
}

const Variables& Optimizer::variables() const { return core_->variables(); }
double Optimizer::learning_rate() const { return core_->learning_rate(); }
void Optimizer::set_learning_rate(double learning_rate) { core_->set_learning_rate(learning_rate); }
NamedTensors Optimizer::state() const { return core_->state(); }

void Optimizer::configure(const Variables& some, GroupOptions options, detail::Location where) {
  const detail::Call call("configure", where);
  core_->configure(some, options);
}

void Optimizer::load_state(const NamedTensors& state) {
  const detail::Call call("load_state");
  detail::StateWrites writes;
  core_->stage_state(state, writes);
  writes.commit();
}

Sgd::Sgd(Variables variables, SgdOptions options)
    : Optimizer(detail::make_sgd(std::move(variables), options)) {}
Adam::Adam(Variables variables, AdamOptions options)
    : Optimizer(detail::make_adam(std::move(variables), options)) {}
RmsProp::RmsProp(Variables variables, RmsPropOptions options)
    : Optimizer(detail::make_rms_prop(std::move(variables), options)) {}

}  // namespace optim
}  // namespace tape
