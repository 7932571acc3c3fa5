// The optimizers' updates, each as one pass in place.
#include "kernels/cpu/simd/vector_math.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <UpdateStep::Rule rule, class T>
[[gnu::flatten]] void update_loop(const UpdateArguments& arguments, std::int64_t first, std::int64_t last) {
  using Math = VectorMath<T>;
  using V = typename Math::Value;
  using Rule = UpdateStep::Rule;
  const UpdateStep& step = arguments.step;
  const auto all = [](double value) { return Math::all(static_cast<T>(value)); };
  const V rate = all(step.learning_rate / step.first_correction);
  const V weight_decay = all(step.weight_decay);
  const V shrinkage = all(step.learning_rate * step.weight_decay);
  const bool decays = shrinkage[0] != 0;
  const V first_decay = all(step.first_decay);
  const V first_gain = all(rule == Rule::adam ? 1 - step.first_decay : 1);
  const V second_decay = all(step.second_decay);
  const V second_gain = all(1 - step.second_decay);
  const V second_scale = all(1 / std::sqrt(step.second_correction));
  const V epsilon = all(step.epsilon);
  const auto* gradient = static_cast<const T*>(arguments.gradient);
  auto* weights = static_cast<T*>(arguments.weights);
  const auto moments = arguments.moments;

  Math::for_each(first, last, [&](std::int64_t i, std::int64_t n) {
    // A moment that decays for good would end among the subnormals, which many processors handle slowly.
    const auto advance = [&](void* moment, V decay, V addend) {
      T* at = static_cast<T*>(moment) + i;
      const V value = decay * Math::load(at, n) + addend;
      Math::store(at, Math::abs(value) < std::numeric_limits<T>::min() ? V{} : value, n);
      return value;
    };
    const V w = Math::load(weights + i, n);
    V direction = Math::load(gradient + i, n);
    if constexpr (rule == Rule::adam || rule == Rule::rms_prop) {
      const V second =
          advance(moments[rule == Rule::adam ? 1 : 0], second_decay, second_gain * direction * direction);
      if constexpr (rule == Rule::adam) direction = advance(moments[0], first_decay, first_gain * direction);
      direction = direction == 0 ? V{} : direction / (Math::sqrt(second) * second_scale + epsilon);
      // The decay joins the step, or one below half an ulp would be rounded away.
      Math::store(weights + i, w - (decays ? rate * direction + shrinkage * w : rate * direction), n);
    } else {
      direction += FloatFunctions<Math>::chain(weight_decay, w);
      if constexpr (rule == Rule::momentum) direction = advance(moments[0], first_decay, direction);
      if constexpr (rule == Rule::nesterov)
        direction += first_decay * advance(moments[0], first_decay, direction);
      Math::store(weights + i, w - rate * direction, n);
    }
  });
}

template <UpdateStep::Rule rule>
UpdateLoop update_loop_for(DType dtype) {
  return dtype == DType::float64 ? update_loop<rule, double> : update_loop<rule, float>;
}

}  // namespace

UpdateLoop find_update_loop(UpdateStep::Rule rule, DType dtype) {
  using Rule = UpdateStep::Rule;
  switch (rule) {
    case Rule::sgd: return update_loop_for<Rule::sgd>(dtype);
    case Rule::momentum: return update_loop_for<Rule::momentum>(dtype);
    case Rule::nesterov: return update_loop_for<Rule::nesterov>(dtype);
    case Rule::adam: return update_loop_for<Rule::adam>(dtype);
    case Rule::rms_prop: break;
  }
  return update_loop_for<Rule::rms_prop>(dtype);
}

}  // namespace tape::detail::cpu::TAPE_SIMD
