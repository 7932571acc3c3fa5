#include "kernels/cuda/runtime.h"

#include "tape/core/fail.h"

namespace tape::detail::cuda {

void fail_runtime(cudaError_t status, const char* action) {
  static_cast<void>(cudaGetLastError());  // or an unrelated call would report it again
  if (status == cudaErrorMemoryAllocation)
    fail<OutOfMemory>("CUDA is out of memory, and could not {}", action);
  const bool wrong_code =
      status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion;
  fail<DeviceError>("CUDA could not {}: {}{}", action, cudaGetErrorString(status),
                    wrong_code ? "; build with CMAKE_CUDA_ARCHITECTURES set for this GPU" : "");
}

CurrentDevice::CurrentDevice(int index) : index_(index) {
  check(cudaGetDevice(&previous_), "name the current device");
  // A new thread is said to be on device 0, but has no context yet, which cuBLAS needs.
  static thread_local bool has_context = false;
  if (previous_ != index_ || !has_context) check(cudaSetDevice(index_), "select the device");
  has_context = true;
}

// A destructor cannot throw, and a device that has failed says so again at its next use.
CurrentDevice::~CurrentDevice() {
  if (previous_ != index_) static_cast<void>(cudaSetDevice(previous_));
}

}  // namespace tape::detail::cuda
