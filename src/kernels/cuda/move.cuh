// The frame of every kernel that only moves bits. Threads follow the output, so the writes always coalesce.
#pragma once

#include "kernels/cuda/pack.cuh"

namespace tape::detail::cuda {

// A thread reads all of its units before it writes any, so that enough loads are in flight to fill the bus.
template <class Bits>
inline constexpr int units_in_flight = sizeof(Bits) == widest_access ? 2 : 4;

template <class Bits, class Source>
__global__ void move_kernel(const __grid_constant__ Source source, std::int64_t count, Bits* out) {
  constexpr int batch = units_in_flight<Bits>;
  const std::int64_t tile = std::int64_t{blockDim.x} * batch;
  for (const std::int64_t first : Share{blockIdx.x * tile + threadIdx.x, count, gridDim.x * tile}) {
    std::array<Bits, batch> values{};
    std::array<std::int64_t, batch> places{};
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i * blockDim.x < count) places[i] = source.fetch(first + i * blockDim.x, values[i]);
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i * blockDim.x < count) out[places[i]] = values[i];
    }
  }
}

// Moves `count` units of `unit` bytes. source.fetch(i, value) reads unit i, and returns its place in `out`.
// The value is zero beforehand.
template <class Source>
void move_units(const Queue& queue, const Source& source, std::int64_t unit, std::int64_t count,
                std::byte* out) {
  const auto launch = [&]<class Bits>() {
    queue.launch(move_kernel<Bits, Source>, grid_for(divide_up(count, units_in_flight<Bits>)), source, count,
                 reinterpret_cast<Bits*>(out));
  };
  if (unit == widest_access) return launch.template operator()<uint4>();
  visit_size(unit, launch);
}

}  // namespace tape::detail::cuda
