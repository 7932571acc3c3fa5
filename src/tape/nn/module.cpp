#include <mutex>

#include "tape/core/fork.h"
#include "tape/nn/layer_core.h"

namespace tape {
namespace detail {
namespace {

// A stock layer adds its members within the Call of its constructor.
void add_member(LayerCore& module, const Call& call, const std::string& name, const LayerContents& member) {
  module.add_member(name, member);
  if (call.is_outermost()) module.mark_as_users_module();
}

void add_state(LayerCore& module, const Call& call, const std::string& name, const Variable& state,
               const LayerContents& member) {
  const std::lock_guard lock(process_mutex(ProcessLock::modules));
  add_member(module, call, name, member);
  if (!module.is_users_module()) return;
  auto& holders = Access::cell(state).modules;
  std::erase_if(holders, [](const auto& holder) { return holder.expired(); });
  holders.push_back(module.weak_from_this());
}

}  // namespace
}  // namespace detail

namespace nn {

Module::Module(const LayerOptions& options) : Module(detail::LayerCore::users_module, options) {}

Module::Module(const detail::LayerKind& kind, const LayerOptions& options)
    : Layer(std::make_shared<detail::LayerCore>(kind, options)) {}

void Module::adopt_layer(const std::string& name, const Layer& layer, detail::Location where) {
  using namespace detail;
  const Call call("add_layer", where);
  LayerCore& module = Access::core<Layer>(*this);
  LayerCore& added = Access::core(layer);
  const std::lock_guard lock(process_mutex(ProcessLock::modules));
  LayerContents member = added.contents();
  for (auto& entry : member.variables) entry.key = name + "/" + entry.key;
  for (auto& entry : member.generators) entry.key = name + "/" + entry.key;
  member.layers.push_back(added.shared_from_this());
  add_member(module, call, name, member);
  std::erase_if(added.modules, [](const auto& holder) { return holder.value.expired(); });
  if (module.is_users_module()) added.modules.push_back({name, module.weak_from_this()});
}

Variable Module::add_variable(std::string name, Tensor initial_value, bool trainable,
                              detail::Location where) {
  const detail::Call call("add_variable", where);
  const Variable variable(std::move(initial_value),
                          {detail::Access::core<Layer>(*this).key() + "/" + name, trainable});
  detail::add_state(detail::Access::core<Layer>(*this), call, name, variable,
                    {.variables = {{name, variable}}});
  return variable;
}

Variable Module::add_variable(std::string name, const Variable& shared, detail::Location where) {
  const detail::Call call("add_variable", where);
  detail::add_state(detail::Access::core<Layer>(*this), call, name, shared, {.variables = {{name, shared}}});
  return shared;
}

std::shared_ptr<Rng> Module::add_generator(std::string name, Rng& rng, detail::Location where) {
  using namespace detail;
  const Call call("add_generator", where);
  Rng next = rng;
  auto generator = std::make_shared<Rng>(next.split());
  add_state(Access::core<Layer>(*this), call, name, Access::position(*generator),
            {.generators = {{name, generator}}});
  rng = next;
  return generator;
}

}  // namespace nn
}  // namespace tape
