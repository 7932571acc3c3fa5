#pragma once

#include <cuda_runtime.h>

namespace tape::emulator {

// Runs work for a device. If that touches protected memory, misaligns an access or calls fault(), it is cut
// short and the error is returned.
cudaError_t run_guarded(const std::function<void()>& work);
[[noreturn]] void fault(cudaError_t error);

}  // namespace tape::emulator
