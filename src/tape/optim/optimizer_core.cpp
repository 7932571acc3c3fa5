#include "tape/optim/optimizer_core.h"

#include <cmath>
#include <unordered_set>

#include "ops/support.h"
#include "tape/autodiff/tensor_tape.h"
#include "tape/autodiff/variable_cell.h"
#include "tape/core/thresholds.h"
#include "tape/dispatch/interceptor.h"

namespace tape::detail {
namespace {

std::vector<const char*> moment_names(UpdateStep::Rule rule) {
  switch (rule) {
    case UpdateStep::Rule::sgd: return {};
    case UpdateStep::Rule::momentum:
    case UpdateStep::Rule::nesterov: return {"velocity"};
    case UpdateStep::Rule::adam: return {"first_moment", "second_moment"};
    case UpdateStep::Rule::rms_prop: break;
  }
  return {"second_moment"};
}

std::string state_key(std::size_t variable, const char* name) { return fmt::format("{}/{}", variable, name); }

// A step on 16-bit weights, a block at a time. The two rows of `room` hold a block and its gradient in
// float32.
void update_widened(const UpdateStep& step, const View& gradient, const View& weights, const Tensors& moments,
                    const View& room) {
  Backend& backend = backend_for(weights.device);
  const std::int64_t most = room.shape[1];
  for (std::int64_t first = 0; first < weights.size; first += most) {
    const auto block = [count = std::min(most, weights.size - first)](const View& x, std::int64_t start) {
      return View(x.with(Shape{count}), x.data + start * size_of(x.dtype));
    };
    const auto moment = [&](std::size_t i) {
      return block(i < moments.size() ? impl_of(moments[i]) : weights, first);
    };
    const std::array blocks = {moment(0), moment(1)};
    const std::array views = {&blocks[0], &blocks[1]};
    backend.copy(block(weights, first), block(room, 0));
    backend.copy(block(gradient, first), block(room, most));
    backend.update(step, block(room, most), block(room, 0), Views(views).first(moments.size()));
    backend.copy(block(room, 0), block(weights, first));
  }
}

}  // namespace

void check_optimized(const Variables& variables) {
  if (variables.empty()) fail("the list of variables is empty, so nothing would be trained");
  std::unordered_set<std::uint64_t> seen;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    require_watchable(variables[i]);
    if (!seen.insert(Access::cell(variables[i]).identity).second)
      fail("entry {}, a {}, is in the list twice", i, describe(variables[i]));
  }
}

void check_setting(const char* name, double value, double low, double high) {
  if (std::isnan(value) || value < low || value >= high)
    fail("{} is {}, but must be in [{}, {})", name, value, low, high);
}

void check_count(const char* name, std::int64_t count) {
  if (count < 1) fail("{} is {}, but must be at least 1", name, count);
}

void check_state(const NamedTensors& expected, const NamedTensors& given) {
  std::string problems;
  for (const auto& [name, own] : expected) {
    const auto found = given.find(name);
    if (found == given.end() || !found->second.defined()) {
      problems += fmt::format("\n  '{}' is missing", name);
    } else if (const Tensor& other = found->second;
               other.shape() != own.shape() || other.dtype() != own.dtype()) {
      problems += fmt::format("\n  '{}' is {} {}, not {} {}", name, printable(other.dtype()),
                              printable(other.shape()), printable(own.dtype()), printable(own.shape()));
    }
  }
  for (const auto& entry : given) {
    if (!expected.contains(entry.first)) problems += fmt::format("\n  '{}' is extra", entry.first);
  }
  if (!problems.empty()) fail("the state does not fit:{}", problems);
}

OptimizerCore::OptimizerCore(Variables variables, const UpdateStep& settings)
    : variables_(std::move(variables)), settings_(settings) {
  check_optimized(variables_);
  set_learning_rate(settings.learning_rate);
  for (const Variable& variable : variables_) {
    const TensorSpec spec = Access::cell(variable).spec.with(compute_dtype(variable.dtype()));
    // The moments take memory only once a step writes them, so frozen variables cost nothing.
    histories_.push_back({0, Tensors(moment_names(settings.rule).size(), constant(0, spec))});
  }
}

void OptimizerCore::set_learning_rate(double learning_rate) {
  check_setting("learning_rate", learning_rate, 0, unbounded);
  settings_.learning_rate = learning_rate;
}

// The first loop checks and allocates, and changes no value. The second cannot fail.
void OptimizerCore::apply(std::span<const Tensor> gradients) {
  if (gradients.size() != variables_.size())
    fail("there are {} gradients for {} variables", gradients.size(), variables_.size());
  struct Prepared {
    std::size_t index;
    Tensor gradient;
    Tensor room;  // for a 16-bit variable
  };
  SmallVector<Prepared, 8> updates;
  Tensor room;
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    if (!gradients[i].defined()) continue;
    require_derivative_of(variables_[i], gradients[i], "gradient");
    if (!variables_[i].trainable() || !write_allowed(this_thread.interceptor, variables_[i])) continue;
    Tensor& weights = Access::cell(variables_[i]).value;
    make_writable(weights);
    for (Tensor& moment : histories_[i].moments) make_writable(moment);
    const TensorImpl& g = impl_of(gradients[i]);
    const std::int64_t block = is_half(g.dtype) ? std::min(g.size, thresholds.most_widened_elements) : 0;
    if (block > 0 && (!room.defined() || room.device() != g.device || room.dim(1) < block))
      room = allocate({{2, block}, DType::float32, g.device});
    updates.push_back({i, g.dense ? gradients[i] : copy_of(g, g.dtype), block > 0 ? room : Tensor()});
  }

  for (const Prepared& update : updates) {
    History& history = histories_[update.index];
    UpdateStep step = settings_;
    ++history.steps;
    if (step.rule == UpdateStep::Rule::adam) {
      step.first_correction = 1 - std::pow(step.first_decay, history.steps);
      step.second_correction = 1 - std::pow(step.second_decay, history.steps);
    }
    const TensorImpl& weights = impl_of(Access::cell(variables_[update.index]).value);
    if (update.room.defined()) {
      update_widened(step, impl_of(update.gradient), weights, history.moments, impl_of(update.room));
    } else {
      backend_for(weights.device)
          .update(step, impl_of(update.gradient), weights, InputList(history.moments).inputs().views());
    }
  }
}

NamedTensors OptimizerCore::state() const {
  NamedTensors state = {{"learning_rate", scalar(learning_rate(), DType::float64, Device::cpu())}};
  const auto names = moment_names(settings_.rule);
  for (std::size_t i = 0; i < histories_.size(); ++i) {
    state[state_key(i, "steps")] = scalar(histories_[i].steps, DType::int64, Device::cpu());
    for (std::size_t j = 0; j < names.size(); ++j)
      state[state_key(i, names[j])] = detached(histories_[i].moments[j]);
  }
  return state;
}

void OptimizerCore::load_state(const NamedTensors& state) {
  check_state(this->state(), state);
  std::vector<History> loaded(histories_.size());
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    loaded[i].steps = state.at(state_key(i, "steps")).item<std::int64_t>();
    if (loaded[i].steps < 0 || loaded[i].steps == INT64_MAX)
      fail("'{}' is {}, which is no count of steps", state_key(i, "steps"), loaded[i].steps);
    for (const char* name : moment_names(settings_.rule)) {
      loaded[i].moments.push_back(detached(state.at(state_key(i, name)).to(variables_[i].device())));
    }
  }
  set_learning_rate(state.at("learning_rate").item<double>());
  histories_ = std::move(loaded);
}

}  // namespace tape::detail
