#include "kernels/common/samplers.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"

namespace tape::detail::cpu {

void CpuBackend::random(const Distribution& distribution, const View& state, const View& out) {
  if (out.size == 0) return;
  const std::int64_t generators = state.size / 2;
  const std::int64_t count = out.size / generators;
  // A whole number of any sampler's blocks.
  constexpr std::int64_t unit = RealSampler<float>::per_block;
  const std::int64_t units = divide_up(count, unit);
  parallel_for(generators * units, out.size * 8, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t row = first / units; row * units < last; ++row) {
      simd().random(distribution, out.dtype, state.as<RngState>()[row],
                    std::max<std::int64_t>(first - row * units, 0) * unit,
                    std::min((last - row * units) * unit, count),
                    out.data + row * count * size_of(out.dtype));
    }
  });
}

}  // namespace tape::detail::cpu
