#include "kernels/common/samplers.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"

namespace tape::detail::cpu {

void CpuBackend::random(const Distribution& distribution, const View& state, const View& out) {
  const RngState words{state.as<std::uint64_t>()[0], state.as<std::uint64_t>()[1]};
  visit_sampler(distribution, out.dtype, [&]<class Sampler>(const Sampler& sampler) {
    constexpr std::int64_t per_block = Sampler::per_block;
    auto* elements = out.as<typename Sampler::Element>();
    parallel_for(divide_up(out.size, per_block), out.size * 16, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t block = first; block < last; ++block) {
        const auto made = sampler(philox(words, block));
        for (std::int64_t i = 0; i < per_block && block * per_block + i < out.size; ++i)
          elements[block * per_block + i] = made[i];
      }
    });
  });
}

}  // namespace tape::detail::cpu
