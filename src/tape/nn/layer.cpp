#include "tape/autodiff/variable_cell.h"
#include "tape/core/fail.h"
#include "tape/dispatch/interceptor.h"
#include "tape/nn/layer_core.h"
#include "tape/optim/optimizer_core.h"

namespace tape {
namespace detail {
namespace {

bool can_be_trained(const Variable& variable) { return variable.trainable() && is_float(variable.dtype()); }

}  // namespace

void LayerCore::set_frozen(bool frozen) {
  if (std::exchange(frozen_, frozen) == frozen) return;
  for (const auto& entry : contents_.variables) Access::cell(entry.value).frozen_layers += frozen ? 1 : -1;
}

}  // namespace detail

namespace nn {

Layer::Layer(std::shared_ptr<detail::LayerCore> core) : core_(std::move(core)) {}

Variables Layer::variables() const {
  Variables all;
  for (const auto& entry : core_->contents().variables) all.push_back(entry.value);
  return all;
}

Variables Layer::trainable_variables() const {
  Variables kept = variables();
  std::erase_if(kept, std::not_fn(detail::can_be_trained));
  return kept;
}

Variables Layer::non_trainable_variables() const {
  Variables kept = variables();
  std::erase_if(kept, detail::can_be_trained);
  return kept;
}

bool Layer::trainable() const { return !core_->frozen(); }
void Layer::set_trainable(bool trainable) { core_->set_frozen(!trainable); }

NamedTensors Layer::state() const {
  NamedTensors state;
  for (const auto& [key, variable] : core_->contents().variables)
    state[key] = detail::detached(detail::Access::cell(variable).value);
  for (const auto& [key, generator] : core_->contents().generators) state[key] = generator->state();
  return state;
}

// All that can fail comes before the first write.
void Layer::load_state(const NamedTensors& state, detail::Location where) {
  using namespace detail;
  const Call call("load_state", where);
  const NoRecording unrecorded;
  check_state(this->state(), state);
  const LayerContents& contents = core_->contents();
  std::vector<std::pair<Tensor*, Tensor>> values;
  for (const auto& [key, variable] : contents.variables) {
    if (write_allowed(this_thread.interceptor, variable))
      values.emplace_back(&Access::cell(variable).value, cell_value(state.at(key).to(variable.device())));
  }
  std::vector<std::pair<Rng*, Rng>> positions;
  for (const auto& [key, generator] : contents.generators)
    positions.emplace_back(generator.get(), Rng(0)).second.load_state(state.at(key));

  for (auto& [cell, value] : values) *cell = std::move(value);
  for (const auto& [generator, position] : positions) *generator = position;
}

}  // namespace nn
}  // namespace tape
