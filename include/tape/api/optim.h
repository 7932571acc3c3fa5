#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tape/api/variable.h"

namespace tape {

namespace detail {
class OptimizerCore;
}

namespace optim {

struct GroupOptions {
  double learning_rate_scale = 1;
  std::optional<double> weight_decay{};  ///< the optimizer's own, if not given
};

/// A handle: copies share the state. A step is all or nothing, and skips variables that are not trainable.
class Optimizer {
 public:
  // No moves, so that an Optimizer is never empty.
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  virtual ~Optimizer() = default;

  /// Records `loss`, takes one step, and returns the loss before it. Variables that it does not depend on are
  /// skipped; if that is all of them, it throws GradientError.
  Tensor minimize(const std::function<Tensor()>& loss);
  /// One step, from one gradient for each of variables(). Undefined gradients are skipped.
  void apply(const Tensors& gradients);

  const Variables& variables() const;
  double learning_rate() const;
  void set_learning_rate(double learning_rate);
  /// Replaces the settings of some of variables(). They are no part of state().
  void configure(const Variables& some, GroupOptions options,
                 detail::Location where = detail::Location::here());
  /// The learning rate, and each variable's step count and moments, named by its position.
  NamedTensors state() const;
  /// All or nothing; the error lists every missing, extra or misshapen entry.
  void load_state(const NamedTensors& state);

 protected:
  explicit Optimizer(std::shared_ptr<detail::OptimizerCore> core);

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::OptimizerCore> core_;
};

struct SgdOptions {
  double learning_rate = 0.01;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;  ///< added to the gradient
};
/// PyTorch's update rule.
struct Sgd : Optimizer {
  explicit Sgd(Variables variables, SgdOptions options = {});
};

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;  ///< decoupled, as in AdamW
  /// Where minimize() finds that a variable was only gathered from, rows that were not looked up stay as they
  /// are, with their moments. The step then costs only the others.
  bool lazy = false;
};
/// PyTorch's update rule.
struct Adam : Optimizer {
  explicit Adam(Variables variables, AdamOptions options = {});
};

struct RmsPropOptions {
  double learning_rate = 0.01;
  double decay = 0.99;  ///< of the mean square; PyTorch's alpha
  double epsilon = 1e-8;
};
/// PyTorch's update rule.
struct RmsProp : Optimizer {
  explicit RmsProp(Variables variables, RmsPropOptions options = {});
};

/// One variable's step. The rule replaces `weight` and `slots`. For a 16-bit variable everything is float32,
/// and the new weight is rounded once.
struct Update {
  Tensor weight, gradient;
  Tensors slots;         ///< shaped like the weight, and zeros at first
  Tensor learning_rate;  ///< this and `step` have rank 0, and the slots' dtype
  Tensor step;           ///< from 1
};
struct CustomOptions {
  double learning_rate = 0.01;
  std::vector<std::string> slots{};  ///< their names in state()
};
/// An optimizer with a rule of your own, which is not recorded. If that throws, or gives another shape or
/// dtype, no variable changes.
struct Custom : Optimizer {
  Custom(Variables variables, std::function<void(Update&)> rule, CustomOptions options = {},
         detail::Location where = detail::Location::here());
};

/// Scales all gradients alike, so that their joint Euclidean norm is at most `limit`. Undefined ones pass
/// through. If any element is NaN or infinite, every result is NaN.
Tensors clip_by_global_norm(const Tensors& gradients, double limit,
                            detail::Location where = detail::Location::here());

/// The learning rate at a step, counted from 0: `optimizer.set_learning_rate(schedule(step))`.
using Schedule = std::function<double(std::int64_t step)>;
/// `rate`, multiplied by `factor` after every `period` steps.
Schedule step_decay(double rate, detail::Integer period, double factor);
/// Half a cosine from `rate` at step 0 to `final_rate` at step `steps`, where it stays.
Schedule cosine_decay(double rate, detail::Integer steps, double final_rate = 0);
/// Rises in `steps` equal steps to after(0), and then follows `after` from its step 0.
Schedule warm_up(detail::Integer steps, Schedule after);

}  // namespace optim
}  // namespace tape
