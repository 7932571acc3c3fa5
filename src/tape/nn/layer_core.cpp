#include "tape/nn/layer_core.h"

#include "ops/support.h"
#include "tape/dispatch/tracing.h"

namespace tape::detail {

LayerCore::LayerCore(const LayerKind& kind, nn::LayerOptions options, const LayerContents& contents)
    : kind_(kind), options_(std::move(options)) {
  absorb("", contents);
}

bool LayerCore::frozen() const {
  depend_on(weak_from_this(), frozen_);
  return frozen_;
}

void LayerCore::set_frozen(bool frozen) {
  if (this_thread.tracer != nullptr) {
    depend_on(weak_from_this(), frozen_);
    note_change(weak_from_this(), frozen_, frozen,
                [](const auto& layer, bool value) { layer->set_frozen(value); });
    for (const auto& entry : contents_.variables) is_frozen(entry.value);
  }
  if (std::exchange(frozen_, frozen) == frozen) return;
  for (const auto& entry : contents_.variables) Access::cell(entry.value).frozen_layers += frozen ? 1 : -1;
}

NamedTensors LayerCore::state() const {
  NamedTensors state;
  for (const auto& [key, variable] : contents_.variables)
    state[key] = read_state(variable, Reading::snapshot);
  for (const auto& [key, generator] : contents_.generators) state[key] = generator->state();
  return state;
}

void LayerCore::stage_state(const NamedTensors& state, StateWrites& writes) const {
  const NoRecording unrecorded;
  const auto stage = [&](const std::string& key, const Variable& own) {
    if (state.contains(key)) writes.add(own, state.at(key).to(own.device()));
  };
  for (const auto& [key, variable] : contents_.variables) stage(key, variable);
  for (const auto& [key, generator] : contents_.generators) stage(key, Access::position(*generator));
}

void LayerCore::add_member(const std::string& name, const LayerContents& member) {
  if (name.empty()) fail("a member needs a name");
  if (member_names_.contains(name)) fail("the name '{}' is used twice", name);
  std::vector<Keyed<std::shared_ptr<LayerCore>>> reached = {{"", shared_from_this()}};
  for (std::size_t i = 0; i < reached.size(); ++i) {
    const auto [prefix, module] = reached[i];
    if (std::ranges::count(member.layers, module) > 0)
      fail("'{}' holds this module, so it cannot be a member of it", name);
    // A name may itself hold slashes, so the whole keys are compared.
    const auto require_free = [](const LayerCore& holder, const std::string& key) {
      if (holder.keys_.contains(key)) fail("the name '{}' is used twice", key);
    };
    for (const auto& entry : member.variables) require_free(*module, prefix + entry.key);
    for (const auto& entry : member.generators) require_free(*module, prefix + entry.key);
    for (const auto& entry : module->modules) {
      const std::shared_ptr<LayerCore> holder = entry.value.lock();
      const auto is_holder = [&](const auto& known) { return known.value == holder; };
      if (holder && std::ranges::none_of(reached, is_holder))
        reached.push_back({entry.key + "/" + prefix, holder});
    }
  }
  member_names_.insert(name);
  for (const auto& [prefix, module] : reached) module->absorb(prefix, member);
}

void LayerCore::absorb(const std::string& prefix, const LayerContents& more) {
  const auto is_new = [&](const void* part) { return parts_.insert(part).second; };
  for (const auto& [key, variable] : more.variables) {
    if (!is_new(&Access::cell(variable))) continue;
    contents_.variables.push_back({*keys_.insert(prefix + key).first, variable});
    if (frozen_) ++Access::cell(variable).frozen_layers;
  }
  for (const auto& [key, generator] : more.generators) {
    if (is_new(&Access::cell(Access::position(*generator))))
      contents_.generators.push_back({*keys_.insert(prefix + key).first, generator});
  }
  for (const auto& layer : more.layers) {
    if (is_new(layer.get())) contents_.layers.push_back(layer);
  }
}

void check_layer_options(const LayerKind& kind, const nn::LayerOptions& options) {
  if (!options.bias && !kind.bias) fail("this layer has no bias to leave out");
  if (options.epsilon && !kind.epsilon) fail("this layer has no epsilon");
  if (options.momentum && !kind.momentum) fail("this layer has no momentum");
  check_setting("epsilon", options.epsilon.value_or(0), 0, unbounded);
  if (const double momentum = options.momentum.value_or(0);
      std::isnan(momentum) || momentum < 0 || momentum > 1)
    fail("momentum is {}, but must be in [0, 1]", momentum);
}

}  // namespace tape::detail
