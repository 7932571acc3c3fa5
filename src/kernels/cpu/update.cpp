#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"

namespace tape::detail::cpu {

void CpuBackend::update(const UpdateStep& step, const View& gradient, const View& weights, Views moments) {
  UpdateArguments arguments{step, gradient.data, weights.data, {}};
  for (std::size_t i = 0; i < moments.size(); ++i) arguments.moments[i] = moments[i]->data;
  const UpdateLoop loop = simd().update_loop(step.rule, weights.dtype);
  parallel_for(weights.size, weights.size * static_cast<std::int64_t>(moments.size() + 1),
               [&](std::int64_t first, std::int64_t last) { loop(arguments, first, last); });
}

}  // namespace tape::detail::cpu
