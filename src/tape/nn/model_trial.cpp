// Finding out what a model's function uses, by running it.
#include <unordered_map>

#include "ops/support.h"
#include "tape/dispatch/interceptor.h"
#include "tape/nn/model_plan.h"

namespace tape {
namespace detail {
namespace {

// It passes nothing on, so an enclosing model or recompute does not notice the trial.
class ModelTrial final : public Sandbox {
 public:
  explicit ModelTrial(std::vector<ModelMember>& members) : Sandbox(Chain::ends), members_(members) {}

  Tensor read(const Variable& state, Reading reading) override {
    if (reading == Reading::use) meet(state);
    return Sandbox::read(state, reading);
  }
  Tensor& claim(const Variable& state) override {
    meet(state);
    return Sandbox::claim(state);
  }

  void enter(const LayerCore& layer) override {
    if (depth_ == 0 && is_new(&layer)) members_.push_back({.layer = layer.shared_from_this()});
    ++depth_;
  }
  void leave() noexcept override { --depth_; }
  bool lists_layers() const override { return true; }
  void produced(const LayerCore& layer, std::span<const Tensor> outputs) override {
    if (depth_ != 1) return;
    std::vector<Shape>& shapes = members_[positions_.at(&layer)].outputs;
    if (!shapes.empty()) return;
    for (const Tensor& output : outputs) shapes.push_back(output.shape());
  }

 private:
  bool is_new(const void* part) { return positions_.emplace(part, members_.size()).second; }
  void meet(const Variable& variable) {
    const VariableCell& cell = Access::cell(variable);
    if (depth_ == 0 && cell.kind != StateKind::optimizer && is_new(&cell))
      members_.push_back({.variable = variable});
  }

  std::vector<ModelMember>& members_;
  std::unordered_map<const void*, std::size_t> positions_;
  int depth_ = 0;  // of layers within layers
};

// any_extent_like(n) is this plus n, which no mistaken extent comes near.
constexpr std::int64_t example_origin = INT64_MIN;
constexpr std::int64_t longest_example = INT32_MAX;
bool has_example(std::int64_t extent) {
  return extent > example_origin && extent <= example_origin + longest_example;
}

Tensors trial_inputs(const std::vector<nn::Input>& inputs, std::int64_t open_extent) {
  Tensors batch;
  for (const nn::Input& input : inputs) {
    Dims extents = {trial_batch};
    for (const std::int64_t extent : input.shape_without_batch) {
      if (extent < 0 && extent != nn::any_extent && !has_example(extent))
        fail("input {} has shape {}, with a negative extent", batch.size(), input.shape_without_batch);
      if (has_example(extent)) {
        extents.push_back(extent - example_origin);
      } else {
        extents.push_back(extent == nn::any_extent ? open_extent : extent);
      }
    }
    batch.push_back(zeros(extents, input.dtype));
  }
  return batch;
}

std::vector<ModelMember> members_used(const ModelFunction& function, const Tensors& batch) {
  std::vector<ModelMember> members;
  ModelTrial trial(members);
  const NoRecording unrecorded;
  // Zeros may well give NaN, and that says nothing about real inputs.
  const ScopedValue unchecked(this_thread.numerics_checks, 0);
  for (const nn::Mode mode : {nn::Mode::training, nn::Mode::inference})
    run_model_function(function, batch, mode);
  return members;
}

bool has_open_extent(const nn::Input& input) {
  return std::ranges::count(input.shape_without_batch, nn::any_extent) > 0;
}

// A table of positions may allow only a short any_extent, and windows or strides may need a long one.
void try_open_extents(ModelPlan& plan) {
  const Dims extents = {4, 1, 16, 48, 64, 256};
  std::string first_problem;
  const auto note = [&](const Error& error) {
    if (first_problem.empty()) first_problem = error.what();
  };
  for (const std::int64_t extent : extents) {
    try {
      plan.members = members_used(plan.function, trial_inputs(plan.inputs, extent));
      plan.tried_extent = extent;
      return;
    } catch (const InvalidArgument& error) {
      note(error);
    } catch (const IndexError& error) {
      note(error);
    }
  }
  fail("the function takes none of {} for any_extent, and any_extent_like(n) would try another. With {}: {}",
       extents, extents[0], first_problem);
}

}  // namespace

void try_function(ModelPlan& plan) {
  if (std::ranges::any_of(plan.inputs, has_open_extent)) {
    try_open_extents(plan);
  } else {
    plan.members = members_used(plan.function, trial_inputs(plan.inputs, 0));
  }
  for (nn::Input& input : plan.inputs) {
    Dims extents;
    for (const std::int64_t extent : input.shape_without_batch)
      extents.push_back(has_example(extent) ? nn::any_extent : extent);
    input.shape_without_batch = extents;
  }
}

}  // namespace detail

std::int64_t nn::any_extent_like(detail::Integer example, detail::Location where) {
  using namespace detail;
  const Call call("any_extent_like", where);
  if (example < 1 || example > longest_example)
    fail("the example is {}, but must be in [1, {}]", example, longest_example);
  return example_origin + example;
}

}  // namespace tape
