// What depends on NVIDIA's own binaries. An emulated build has its own libraries.cpp.
#pragma once

namespace tape::detail::cuda {

// Each loads its library on first use, because linking it would cost every program time and memory. They
// throw DeviceError.
void* find_cublas_function(const char* name);
void* find_cusolver_function(const char* name);

}  // namespace tape::detail::cuda
