// A call of a user's module is that user's own function, so a model's trial sees only the parts that it uses.
#include <algorithm>
#include <mutex>

#include "tape/core/fork.h"
#include "tape/nn/model_plan.h"

namespace tape::detail {
namespace {

using LayerList = std::vector<std::shared_ptr<const LayerCore>>;

const void* part_of(const ModelMember& member) {
  return member.layer ? static_cast<const void*>(member.layer.get()) : &Access::cell(*member.variable);
}

// The modules that hold a member, through any nesting, from the nearest outwards.
LayerList modules_around(const ModelMember& member) {
  LayerList found;
  const auto add = [&](const std::weak_ptr<LayerCore>& holder) {
    const std::shared_ptr<const LayerCore> module = holder.lock();
    if (module && std::ranges::count(found, module) == 0) found.push_back(module);
  };
  if (member.layer) {
    for (const auto& entry : member.layer->modules) add(entry.value);
  } else {
    std::ranges::for_each(Access::cell(*member.variable).modules, add);
  }
  for (std::size_t i = 0; i < found.size(); ++i) {  // NOLINT(modernize-loop-convert): the list grows
    for (const auto& entry : found[i]->modules) add(entry.value);
  }
  return found;
}

bool stands_for(const LayerCore& module, const ModelMember& member) {
  return &module == member.layer.get() || module.holds(part_of(member));
}

// The generator of a module that is used only in part, under the name that it would have in the whole.
ModelMember lone_generator(const LayerCore& module, const ModelMember& member) {
  LayerContents contents;
  for (const auto& entry : module.contents().generators) {
    if (Access::position(*entry.value).is(*member.variable)) contents.generators.push_back(entry);
  }
  const LayerKind kind{"Rng", LayerCore::users_module.default_key};
  return {.layer = std::make_shared<LayerCore>(kind, module.options(), contents), .inferred = true};
}

class ModuleFinder {
 public:
  explicit ModuleFinder(const ModelPlan& plan) : plan_(plan) {
    for (const ModelMember& member : plan.members) {
      if (!member.layer) cells_.insert(part_of(member));
      for (std::size_t i = 0; member.layer && i < member.layer->contents().variables.size(); ++i)
        cells_.insert(&Access::cell(member.layer->variable(i)));
    }
  }

  ModelMember outermost(const ModelMember& member) const {
    ModelMember chosen = member;
    for (const auto& module : modules_around(member)) {
      if (plan_.steps.contains(chosen.layer.get())) break;
      if (!module->holds(part_of(chosen))) continue;
      const auto seen = std::ranges::find(plan_.members, module, &ModelMember::layer);
      if (seen != plan_.members.end()) {
        chosen = *seen;
      } else if (is_wholly_used(*module) && !merely_wraps(*module, chosen) && !holds_a_step(*module)) {
        chosen = {.layer = module, .inferred = true};
      }
    }
    return chosen;
  }

 private:
  bool is_wholly_used(const LayerCore& module) const {
    return std::ranges::all_of(module.contents().variables, [&](const Keyed<Variable>& entry) {
      return !Access::cell(entry.value).is_weight || cells_.contains(&Access::cell(entry.value));
    });
  }
  // Nothing then tells a call of the module from a call of what it wraps.
  bool merely_wraps(const LayerCore& module, const ModelMember& inner) const {
    return inner.layer && std::ranges::all_of(plan_.members, [&](const ModelMember& member) {
             return !module.holds(part_of(member)) || stands_for(*inner.layer, member);
           });
  }
  bool holds_a_step(const LayerCore& module) const {
    return std::ranges::any_of(plan_.steps, [&](const LayerCore* step) { return module.holds(step); });
  }

  const ModelPlan& plan_;
  std::unordered_set<const void*> cells_;
};

}  // namespace

std::vector<ModelMember> with_modules_for_their_parts(const ModelPlan& plan) {
  const std::lock_guard lock(process_mutex(ProcessLock::modules));
  const ModuleFinder finder(plan);
  std::vector<ModelMember> members;
  LayerList listed;
  for (const ModelMember& member : plan.members) {
    if (std::ranges::any_of(listed, [&](const auto& module) { return stands_for(*module, member); }))
      continue;
    ModelMember chosen = finder.outermost(member);
    if (!chosen.layer && Access::cell(*chosen.variable).kind == StateKind::generator) {
      const LayerList holders = modules_around(member);
      if (holders.empty()) continue;
      chosen = lone_generator(*holders[0], member);
    }
    if (chosen.layer && chosen.layer->is_users_module()) listed.push_back(chosen.layer);
    members.push_back(std::move(chosen));
  }
  return members;
}

}  // namespace tape::detail
