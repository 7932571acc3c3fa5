#pragma once

#include "kernels/cuda/device_code.cuh"
#include "tape/core/thresholds.h"

namespace tape::detail::cuda {

// The threads that share one row: a power of two up to a warp, or a whole block.
class Team {
 public:
  static int size_for(std::int64_t width) {
    if (width > thresholds.device_warp_row) return block_threads;
    return std::min(warp_threads,
                    static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(divide_up(width, 4)))));
  }

  __device__ explicit Team(int size) : size_(size) {}

  // The rows of this team. They run on to fill the block, since no thread may miss a combine().
  __device__ Share rows(std::int64_t count) const {
    const std::int64_t teams = blockDim.x / size_;
    const std::int64_t own = threadIdx.x / size_;
    return {blockIdx.x * teams + own, count + own, gridDim.x * teams};
  }
  // This thread's part of [first, last).
  __device__ Share share(std::int64_t first, std::int64_t last) const {
    return {first + (threadIdx.x & (size_ - 1)), last, size_};
  }
  __device__ bool leads() const { return (threadIdx.x & (size_ - 1)) == 0; }

  // Folds the members' values in a fixed order, and gives all of them the result.
  template <class T, class Fold>
  __device__ T combine(T value, Fold fold) const {
    for (int distance = (size_ < warp_threads ? size_ : warp_threads) / 2; distance > 0; distance /= 2) {
      auto words = std::bit_cast<std::array<unsigned long long, sizeof(T) / 8>>(value);
      for (auto& word : words) word = __shfl_xor_sync(0xffffffff, word, distance);
      value = fold(value, std::bit_cast<T>(words));
    }
    if (size_ <= warp_threads) return value;
    __shared__ std::array<T, block_threads / warp_threads> of_warps;
    if (threadIdx.x % warp_threads == 0) of_warps[threadIdx.x / warp_threads] = value;
    __syncthreads();
    value = of_warps[0];
    for (std::size_t warp = 1; warp < of_warps.size(); ++warp) value = fold(value, of_warps[warp]);
    __syncthreads();  // before the next call writes them again
    return value;
  }

 private:
  int size_;
};

}  // namespace tape::detail::cuda
