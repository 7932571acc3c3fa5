#include "tape/nn/layer_core.h"

namespace tape {
namespace detail {
namespace {

bool can_be_trained(const Variable& variable) { return variable.trainable() && is_float(variable.dtype()); }

}  // namespace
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

NamedTensors Layer::state() const { return core_->state(); }

void Layer::load_state(const NamedTensors& state, detail::Location where) {
  const detail::Call call("load_state", where);
  detail::check_state(this->state(), state);
  detail::StateWrites writes;
  core_->stage_state(state, writes);
  writes.commit();
}

LoadReport Layer::load_partial_state(const NamedTensors& state, detail::Location where) {
  const detail::Call call("load_partial_state", where);
  LoadReport report;
  NamedTensors own, shared;
  for (const auto& [name, value] : this->state()) {
    if (state.contains(name)) {
      own[name] = value;
      shared[name] = state.at(name);
    } else {
      report.missing.push_back(name);
    }
  }
  for (const auto& entry : state) {
    if (!own.contains(entry.first)) report.unused.push_back(entry.first);
  }
  detail::check_state(own, shared);
  detail::StateWrites writes;
  core_->stage_state(shared, writes);
  writes.commit();
  return report;
}

}  // namespace nn
}  // namespace tape
