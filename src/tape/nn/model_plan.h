#pragma once

#include <optional>

#include "tape/nn/layer_core.h"

namespace tape::detail {

using ModelFunction = std::function<Tensors(const Tensors&, nn::Mode)>;

// Not 1, which would broadcast against anything.
inline constexpr std::int64_t trial_batch = 2;

// A layer or a bare variable or generator that a model's function uses itself, and not through another layer.
struct ModelMember {
  std::shared_ptr<const LayerCore> layer{};
  std::optional<Variable> variable{};
  std::vector<Shape> outputs{};  // of its first call in the trial
  std::string key{};
  std::int64_t parameters = 0;  // that no earlier member holds
  bool inferred = false;        // a module that was not seen to run, and stands for its parts
};

// What construction learns of a model. It never changes, so threads need no lock.
struct ModelPlan {
  std::vector<nn::Input> inputs;
  ModelFunction function{};
  std::unordered_set<const LayerCore*> steps{};  // that a Sequential lists
  std::vector<ModelMember> members{};
  std::int64_t tried_extent = 0;  // for any_extent, if an input has one
  std::shared_ptr<LayerCore> core{};
};

// Completes a plan that has its inputs and its function.
std::shared_ptr<const ModelPlan> plan_model(ModelPlan plan, const nn::LayerOptions& options, Location where);
// Runs the function, and checks its results.
Tensors run_model_function(const ModelFunction& function, const Tensors& inputs, nn::Mode mode);
// Tries the function in each mode, without effect, and lists as members what it used, in order of first use.
void try_function(ModelPlan& plan);
// Puts a user's module in the place of its parts, where all its weights are used, and drops the generators
// that belong to no module.
std::vector<ModelMember> with_modules_for_their_parts(const ModelPlan& plan);
// Gives the members their keys and counts, and joins what they hold.
LayerContents join_members(std::vector<ModelMember>& members);

}  // namespace tape::detail
