#include "kernels/common/samplers.h"
#include "kernels/cuda/pack.cuh"

namespace tape::detail::cuda {
namespace {

template <class Sampler>
__global__ void random_kernel(const Sampler sampler, const std::uint64_t* state, std::int64_t count,
                              bool packed, std::byte* out) {
  using Element = typename Sampler::Element;
  using Elements = Pack<Element, Sampler::per_block>;
  const RngState words{state[0], state[1]};
  for (const std::int64_t block : thread_share(divide_up(count, Sampler::per_block))) {
    Elements{sampler(philox(words, block))}.store(out + block * sizeof(Elements), sizeof(Element),
                                                  count - block * Sampler::per_block, packed);
  }
}

}  // namespace

void CudaBackend::random(const Distribution& distribution, const View& state, const View& out) {
  const Queue queue(gpu_);
  visit_sampler(distribution, out.dtype, [&]<class Sampler>(const Sampler& sampler) {
    queue.launch(random_kernel<Sampler>, grid_for(divide_up(out.size, Sampler::per_block)), sampler,
                 state.as<std::uint64_t>(), out.size, Alignment(out.data).bytes() == widest_access, out.data);
  });
}

}  // namespace tape::detail::cuda
