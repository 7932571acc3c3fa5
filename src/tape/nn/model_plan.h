#pragma once

#include <optional>
#include <unordered_set>

#include "tape/nn/layer_core.h"

namespace tape::detail {

using ModelFunction = std::function<Tensors(const Tensors&, nn::Mode)>;

// Not 1, which would broadcast against anything.
inline constexpr std::int64_t trial_batch = 2;

// A layer or a bare variable that a model's function uses itself, and not through another layer.
struct ModelMember {
  std::shared_ptr<const LayerCore> layer{};
  std::optional<Variable> variable{};
  std::vector<Shape> outputs{};  // of its first call in the trial
  std::string key{};
  std::int64_t parameters = 0;  // that no earlier member holds
};

// What construction learns of a model. It never changes, so threads need no lock.
struct ModelPlan {
  std::vector<nn::Input> inputs;
  ModelFunction function;
  std::vector<ModelMember> members{};
  std::unordered_set<const void*> parts{};  // every VariableCell and LayerCore, through any nesting
  std::shared_ptr<LayerCore> core{};
};

// Runs the function, and checks its results.
Tensors run_model_function(const ModelFunction& function, const Tensors& inputs, nn::Mode mode);
// Tries the function in each mode, without effect, and lists what it used in order of first use.
std::vector<ModelMember> find_members(const std::vector<nn::Input>& inputs, const ModelFunction& function);
// Gives the members their keys and counts, and joins what they hold.
LayerContents join_members(std::vector<ModelMember>& members);

}  // namespace tape::detail
