// What the emulator offers beside CUDA's own calls: to the stand-in libraries, and to tests.
#pragma once

#include <cuda_runtime.h>

namespace tape::emulator {

// The order in which the blocks of a grid, and the threads of a block, take their turns. A correct kernel
// gives the same bits in both. TAPE_EMULATOR_ORDER chooses the first setting.
enum class Order : std::uint8_t { forward, reverse };
// Returns the setting before.
Order set_order(Order order);

// Queues work that may touch those allocations of the stream's device that `pointers` point into, and no
// others.
cudaError_t enqueue(cudaStream_t stream, std::vector<const void*> pointers, std::function<void()> work);
// Whether the bytes lie within one allocation of the current device.
bool is_device_memory(const void* first, std::size_t bytes);

// Since the start, on all devices.
struct Counts {
  std::int64_t commands, waits;
};
Counts counts();

// A fault makes a device useless, as it does a real one. This lets a test of faults go on.
void forgive_fault();

}  // namespace tape::emulator
