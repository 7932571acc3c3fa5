// What depends on NVIDIA's own binaries. An emulated build has its own libraries.cpp.
#pragma once

namespace tape::detail::cuda {

// Loads cuBLAS on first use, because linking it would cost every program time and memory. Throws DeviceError.
void* find_cublas_function(const char* name);

}  // namespace tape::detail::cuda
