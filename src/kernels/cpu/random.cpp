#include "kernels/common/samplers.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"

namespace tape::detail::cpu {

void CpuBackend::random(const Distribution& distribution, const View& state, const View& out) {
  if (out.size == 0) return;
  const std::int64_t generators = state.size / 2;
  const std::int64_t count = out.size / generators;
  visit_sampler(distribution, out.dtype, [&]<class Sampler>(const Sampler& sampler) {
    constexpr std::int64_t per_block = Sampler::per_block;
    const std::int64_t blocks = divide_up(count, per_block);
    parallel_for(generators * blocks, out.size * 16, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t row = first / blocks; row * blocks < last; ++row) {
        const RngState words = state.as<RngState>()[row];
        auto* elements = out.as<typename Sampler::Element>() + row * count;
        const std::int64_t end = std::min(last - row * blocks, blocks);
        for (std::int64_t block = std::max<std::int64_t>(first - row * blocks, 0); block < end; ++block) {
          const auto made = sampler(philox(words, block));
          for (std::int64_t i = 0; i < per_block && block * per_block + i < count; ++i)
            elements[block * per_block + i] = made[i];
        }
      }
    });
  });
}

}  // namespace tape::detail::cpu
