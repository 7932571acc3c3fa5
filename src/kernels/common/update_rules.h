// The stock optimizers' steps, written once for all backends.
#pragma once

#include "kernels/common/element_ops.h"

namespace tape::detail {

constexpr int moment_count(UpdateSettings::Rule rule) {
  return rule == UpdateSettings::Rule::sgd ? 0 : rule == UpdateSettings::Rule::adam ? 2 : 1;
}

// `Math` is as for FloatFunctions.
template <class Math>
class UpdateFunction {
  using V = typename Math::Value;
  using T = typename Math::Element;
  using Rule = UpdateSettings::Rule;

 public:
  explicit UpdateFunction(const UpdateStep& step)
      : rate_(static_cast<T>(step.learning_rate / step.first_correction)),
        weight_decay_(static_cast<T>(step.weight_decay)),
        shrinkage_(static_cast<T>(step.learning_rate * step.weight_decay)),
        first_decay_(static_cast<T>(step.first_decay)),
        first_gain_(static_cast<T>(1 - step.first_decay)),
        second_decay_(static_cast<T>(step.second_decay)),
        second_gain_(static_cast<T>(1 - step.second_decay)),
        second_scale_(static_cast<T>(1 / std::sqrt(step.second_correction))),
        epsilon_(static_cast<T>(step.epsilon)) {}

  // Gives the new weight, and advances as many moments as the rule has.
  template <Rule rule>
  TAPE_ANY_DEVICE V step(V weight, V direction, [[maybe_unused]] V& moment,
                         [[maybe_unused]] V& other_moment) const {
    if constexpr (rule == Rule::adam || rule == Rule::rms_prop) {
      const V second = advance(rule == Rule::adam ? other_moment : moment, second_decay_,
                               second_gain_ * direction * direction);
      if constexpr (rule == Rule::adam) direction = advance(moment, first_decay_, first_gain_ * direction);
      direction = direction == 0 ? V{} : direction / (Math::sqrt(second) * second_scale_ + epsilon_);
      // The decay joins the step, or one below half an ulp would be rounded away.
      return weight - (shrinkage_ != 0 ? rate_ * direction + shrinkage_ * weight : rate_ * direction);
    } else {
      direction += FloatFunctions<Math>::chain(FloatFunctions<Math>::all(weight_decay_), weight);
      if constexpr (rule == Rule::momentum) direction = advance(moment, first_decay_, direction);
      if constexpr (rule == Rule::nesterov)
        direction += first_decay_ * advance(moment, first_decay_, direction);
      return weight - rate_ * direction;
    }
  }

 private:
  // A moment that decays for good would end among the subnormals, which many processors handle slowly.
  TAPE_ANY_DEVICE static V advance(V& moment, T decay, V addend) {
    const V value = decay * moment + addend;
    moment = Math::abs(value) < std::numeric_limits<T>::min() ? V{} : value;
    return value;
  }

  T rate_, weight_decay_, shrinkage_, first_decay_, first_gain_, second_decay_, second_gain_, second_scale_,
      epsilon_;
};

}  // namespace tape::detail
