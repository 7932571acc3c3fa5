#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"

namespace tape::detail::cpu {

namespace {

// 16-bit weights pass through the first-level cache in float32.
void update_widened(UpdateLoop loop, const UpdateArguments& whole, DType dtype, std::int64_t first,
                    std::int64_t last) {
  const ElementLoop widen = simd().convert_loop(dtype, DType::float32);
  const ElementLoop narrow = simd().convert_loop(DType::float32, dtype);
  std::array<float, usual_thresholds.tile_elements> gradient, weights;
  UpdateArguments tile{whole.step, gradient.data(), weights.data(), {}};
  for (; first < last; first += thresholds.tile_elements) {
    const std::int64_t count = std::min(thresholds.tile_elements, last - first);
    void* stored = static_cast<std::uint16_t*>(whole.weights) + first;
    const std::array<const void*, 3> from = {static_cast<const std::uint16_t*>(whole.gradient) + first,
                                             stored, weights.data()};
    for (std::size_t i = 0; i < tile.moments.size() && whole.moments[i] != nullptr; ++i)
      tile.moments[i] = static_cast<float*>(whole.moments[i]) + first;
    widen(&from[0], gradient.data(), count);
    widen(&from[1], weights.data(), count);
    loop(tile, 0, count);
    narrow(&from[2], stored, count);
  }
}

}  // namespace

void CpuBackend::update(const UpdateStep& step, const View& gradient, const View& weights, Views moments) {
  UpdateArguments arguments{step, gradient.data, weights.data, {}};
  for (std::size_t i = 0; i < moments.size(); ++i) arguments.moments[i] = moments[i]->data;
  const UpdateLoop loop = simd().update_loop(step.rule, weights.dtype);
  parallel_for(weights.size, weights.size * static_cast<std::int64_t>(moments.size() + 1),
               [&](std::int64_t first, std::int64_t last) {
                 if (is_half(weights.dtype))
                   return update_widened(loop, arguments, weights.dtype, first, last);
                 loop(arguments, first, last);
               });
}

}  // namespace tape::detail::cpu
