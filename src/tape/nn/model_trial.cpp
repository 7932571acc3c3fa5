// Finding out what a model's function uses, by running it.
#include <unordered_map>

#include "ops/support.h"
#include "tape/dispatch/interceptor.h"
#include "tape/nn/model_plan.h"

namespace tape::detail {
namespace {

// It passes nothing on, so an enclosing model or recompute does not notice the trial.
class ModelTrial final : public StateInterceptor, public LayerListener {
 public:
  explicit ModelTrial(std::vector<ModelMember>& members) : members_(members) {}

  Tensor read(const Variable& variable) override {
    meet(variable);
    return read_through(nullptr, variable);
  }
  bool allows_write(const Variable& variable) override {
    meet(variable);
    return false;
  }
  // The draws differ, so that a function which draws until it is satisfied ends.
  RngState draw(RngState& generator) override { return {generator.key, generator.draws + draws_++}; }

  void enter(const LayerCore& layer) override {
    if (depth_ == 0 && is_new(&layer)) members_.push_back({.layer = layer.shared_from_this()});
    ++depth_;
  }
  void leave() noexcept override { --depth_; }
  void produced(const LayerCore& layer, std::span<const Tensor> outputs) override {
    if (depth_ != 1) return;
    std::vector<Shape>& shapes = members_[positions_.at(&layer)].outputs;
    if (!shapes.empty()) return;
    for (const Tensor& output : outputs) shapes.push_back(output.shape());
  }

 private:
  bool is_new(const void* part) { return positions_.emplace(part, members_.size()).second; }
  void meet(const Variable& variable) {
    if (depth_ == 0 && is_new(&Access::cell(variable))) members_.push_back({.variable = variable});
  }

  std::vector<ModelMember>& members_;
  std::unordered_map<const void*, std::size_t> positions_;
  int depth_ = 0;  // of layers within layers
  std::uint64_t draws_ = 0;
};

Tensors trial_inputs(const std::vector<nn::Input>& inputs) {
  Tensors batch;
  for (const nn::Input& input : inputs) {
    Dims extents = {trial_batch};
    for (const std::int64_t extent : input.shape_without_batch) {
      if (extent < 0)
        fail("input {} has shape {}, with a negative extent", batch.size(), input.shape_without_batch);
      extents.push_back(extent);
    }
    batch.push_back(zeros(extents, input.dtype));
  }
  return batch;
}

}  // namespace

std::vector<ModelMember> find_members(const std::vector<nn::Input>& inputs, const ModelFunction& function) {
  const Tensors batch = trial_inputs(inputs);
  std::vector<ModelMember> members;
  ModelTrial trial(members);
  const NoRecording unrecorded;
  const ScopedValue<StateInterceptor*> intercepted(this_thread.interceptor, &trial);
  const ScopedValue<LayerListener*> heard(layer_listener, &trial);
  // Zeros may well give NaN, and that says nothing about real inputs.
  const ScopedValue unchecked(this_thread.numerics_checks, 0);
  for (const nn::Mode mode : {nn::Mode::training, nn::Mode::inference})
    run_model_function(function, batch, mode);
  return members;
}

}  // namespace tape::detail
