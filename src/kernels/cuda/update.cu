// The optimizers' updates, each as one pass in place. The operands are the weights, the gradient and the
// moments.
#include "kernels/common/update_rules.h"
#include "kernels/cuda/device_math.cuh"
#include "kernels/cuda/map.cuh"

namespace tape::detail::cuda {
namespace {

template <class T>
struct OptimizerStep {
  using Real = Computed<T>;
  using Rule = UpdateSettings::Rule;
  static constexpr int lanes = lanes_of<Real>;
  Rule chosen;
  UpdateFunction<DeviceMath<Real>> function;

  __device__ void operator()(const MapCursor<lanes>& at) const {
    const auto weights = at.template load_widened<T>(0);
    const auto gradient = at.template load_widened<T>(1);
    auto moment = at.template load<Real>(2);
    auto other_moment = at.template load<Real>(3);
    at.store(select_case<Rule::sgd, Rule::rms_prop>(chosen, [&]<Rule rule>() {
      return Pack<T, lanes>::of([&](int i) {
        return convert<T>(function.template step<rule>(weights[i], gradient[i], moment[i], other_moment[i]));
      });
    }));
    if (moment_count(chosen) > 0) at.store(moment, 2);
    if (moment_count(chosen) > 1) at.store(other_moment, 3);
  }
};

}  // namespace

void CudaBackend::update(const UpdateStep& step, const View& gradient, const View& weights, Views moments) {
  if (weights.size == 0) return;
  const Queue queue(gpu_);
  std::array<const View*, 3> others = {&gradient};
  std::copy(moments.begin(), moments.end(), others.begin() + 1);
  const Views operands(others.data(), moments.size() + 1);
  visit_dtype(weights.dtype, [&]<class T>() {
    if constexpr (!std::integral<T>) {
      using Function = UpdateFunction<DeviceMath<Computed<T>>>;
      map_packs(queue, weights, operands, OptimizerStep<T>{step.rule, Function(step)});
    }
  });
}

}  // namespace tape::detail::cuda
