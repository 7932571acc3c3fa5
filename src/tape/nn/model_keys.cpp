// The names in a model's state(). Saved files hold them, so these rules must never change:
// - A member is called by its name or, without one, by its kind: "dense", or "variable" for a bare variable.
// - If that is taken, it gets the first free suffix: "dense_1", "dense_2". Members with names choose first,
//   and otherwise the order is that of first use.
// - A layer's entries follow a slash: "model/dense_1/kernel". What is shared appears at its first use only.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "tape/nn/model_plan.h"

namespace tape::detail {
namespace {

bool is_named(const ModelMember& member) {
  return member.layer ? member.layer->named() : !member.variable->name().empty();
}

std::string preferred_key(const ModelMember& member) {
  if (member.layer) return member.layer->key();
  return is_named(member) ? member.variable->name() : "variable";
}

// A name may itself hold slashes, so the whole keys are compared.
std::vector<std::string> keys_claimed(const ModelMember& member, const std::string& key) {
  std::vector<std::string> keys = {key};
  if (!member.layer) return keys;
  for (const auto& entry : member.layer->contents().variables) keys.push_back(key + "/" + entry.key);
  for (const auto& entry : member.layer->contents().generators) keys.push_back(key + "/" + entry.key);
  return keys;
}

void assign_keys(std::vector<ModelMember>& members) {
  std::set<std::string> taken;
  std::map<std::string, int> next_suffix;
  for (const bool named : {true, false}) {
    for (ModelMember& member : members) {
      if (is_named(member) != named) continue;
      const std::string stem = preferred_key(member);
      std::vector<std::string> keys;
      do {
        const int suffix = next_suffix[stem]++;
        member.key = suffix == 0 ? stem : fmt::format("{}_{}", stem, suffix);
        keys = keys_claimed(member, member.key);
      } while (std::ranges::any_of(keys, [&](const std::string& key) { return taken.contains(key); }));
      taken.insert(keys.begin(), keys.end());
    }
  }
}

}  // namespace

LayerContents join_members(std::vector<ModelMember>& members) {
  assign_keys(members);
  LayerContents joined;
  std::unordered_set<const void*> seen;
  const auto is_new = [&](const void* part) { return seen.insert(part).second; };
  for (ModelMember& member : members) {
    const auto add_variable = [&](std::string key, const Variable& variable) {
      if (!is_new(&Access::cell(variable))) return;
      joined.variables.push_back({std::move(key), variable});
      member.parameters += element_count(variable.shape());
    };
    if (!member.layer) {
      add_variable(member.key, *member.variable);
      continue;
    }
    const LayerContents& contents = member.layer->contents();
    for (const auto& [key, variable] : contents.variables) add_variable(member.key + "/" + key, variable);
    for (const auto& [key, generator] : contents.generators) {
      if (is_new(generator.get())) joined.generators.push_back({member.key + "/" + key, generator});
    }
    // An inferred module may be the one under construction, which is about to add this model.
    if (!member.inferred && is_new(member.layer.get())) joined.layers.push_back(member.layer);
    for (const auto& layer : contents.layers) {
      if (is_new(layer.get())) joined.layers.push_back(layer);
    }
  }
  return joined;
}

}  // namespace tape::detail
