// An optimizer around a user's rule.
#include <set>

#include "tape/optim/optimizer_core.h"

namespace tape {
namespace detail {
namespace {

struct CustomRule {
  std::function<void(optim::Update&)> rule;
  std::vector<std::string> slots;
  Location where;

  void operator()(optim::Update& update, const optim::GroupOptions& /*group*/) const {
    const DType stored = update.weight.dtype();
    const TensorSpec spec = spec_of(update.weight).with(compute_dtype(stored));
    for (Tensor* given : {&update.weight, &update.gradient, &update.learning_rate, &update.step})
      *given = narrowed(*given, spec.dtype).to(spec.device);
    {
      const UserCode user_code;
      const DeviceScope beside_weight(spec.device);
      rule(update);
    }
    const CallSite site{"Custom", where};
    const ScopedValue blamed(this_thread.call, &site);
    if (update.slots.size() != slots.size())
      fail("the rule left {} slots, but there are {}", update.slots.size(), slots.size());
    require_unchanged(spec, update.weight, "the weight");
    for (std::size_t i = 0; i < slots.size(); ++i) require_unchanged(spec, update.slots[i], slots[i]);
    update.weight = narrowed(std::move(update.weight), stored);
  }

  static void require_unchanged(const TensorSpec& wanted, const Tensor& left, std::string_view name) {
    if (!left.defined()) fail("the rule left {} undefined", name);
    if (const TensorSpec& given = spec_of(left); given != wanted) {
      fail("the rule made {} {} {} on {}, but it must stay {} {} on {}", name, given.dtype, given.shape,
           given.device, wanted.dtype, wanted.shape, wanted.device);
    }
  }
};

std::shared_ptr<OptimizerCore> make_custom(Variables variables, std::function<void(optim::Update&)> rule,
                                           const optim::CustomOptions& options, Location where) {
  const Call call("Custom", where);
  if (!rule) fail("the rule is empty");
  std::set<std::string> taken = {"", "steps"};
  for (const std::string& name : options.slots) {
    if (!taken.insert(name).second)
      fail("a slot is named '{}', but each needs a name of its own, other than 'steps'", name);
  }
  return std::make_shared<OptimizerCore>(
      std::move(variables), UpdateRule{CustomRule{std::move(rule), options.slots, where}, options});
}

}  // namespace
}  // namespace detail

optim::Custom::Custom(Variables variables, std::function<void(Update&)> rule, CustomOptions options,
                      detail::Location where)
    : Optimizer(detail::make_custom(std::move(variables), std::move(rule), options, where)) {}

}  // namespace tape
