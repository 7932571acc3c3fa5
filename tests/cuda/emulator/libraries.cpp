// Takes the place of src/kernels/cuda/libraries.cpp.
#include "kernels/cuda/libraries.h"

#include <cublas_v2.h>

#include <string_view>

#include "kernels/cuda/devices.h"

namespace tape::detail::cuda {

void* find_cublas_function(const char* name) {
#define TAPE_OFFER(function) \
  if (std::string_view(name) == #function) return reinterpret_cast<void*>(function)
  TAPE_OFFER(cublasCreate_v2);
  TAPE_OFFER(cublasDestroy_v2);
  TAPE_OFFER(cublasSetStream_v2);
  TAPE_OFFER(cublasSetMathMode);
  TAPE_OFFER(cublasGetStatusString);
  TAPE_OFFER(cublasGemmEx_64);
  TAPE_OFFER(cublasGemmStridedBatchedEx_64);
#undef TAPE_OFFER
  throw DeviceError(std::string("the emulator has no ") + name);
}

std::string describe_build() { return "CUDA emulated on the CPU"; }

}  // namespace tape::detail::cuda
