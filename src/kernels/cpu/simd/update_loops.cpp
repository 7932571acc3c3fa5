// The optimizers' updates, each as one pass in place.
#include "kernels/common/update_rules.h"
#include "kernels/cpu/simd/vector_math.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <UpdateStep::Rule rule, class T>
[[gnu::flatten]] void update_loop(const UpdateArguments& arguments, std::int64_t first, std::int64_t last) {
  using Math = VectorMath<T>;
  const UpdateFunction<Math> function(arguments.step);
  const auto* gradient = static_cast<const T*>(arguments.gradient);
  auto* weights = static_cast<T*>(arguments.weights);
  const std::array moments = {static_cast<T*>(arguments.moments[0]), static_cast<T*>(arguments.moments[1])};
  Math::for_each(first, last, [&](std::int64_t i, std::int64_t n) {
    typename Math::Value moment{}, other_moment{};
    if constexpr (moment_count(rule) > 0) moment = Math::load(moments[0] + i, n);
    if constexpr (moment_count(rule) > 1) other_moment = Math::load(moments[1] + i, n);
    const auto weight = function.template step<rule>(Math::load(weights + i, n), Math::load(gradient + i, n),
                                                     moment, other_moment);
    Math::store(weights + i, weight, n);
    if constexpr (moment_count(rule) > 0) Math::store(moments[0] + i, moment, n);
    if constexpr (moment_count(rule) > 1) Math::store(moments[1] + i, other_moment, n);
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
