#include "kernels/cpu/linalg/cpu_linear_algebra.h"

#ifdef TAPE_WITH_CUDA
#include "kernels/cuda/devices.h"
#endif
#include "tape/core/backend.h"

namespace tape::detail {

LinearAlgebra& linear_algebra_for(Device device) {
  static constinit cpu::CpuLinearAlgebra on_host;
#ifdef TAPE_WITH_CUDA
  if (device != Device::cpu()) return cuda::linear_algebra_of(device);
#else
  backend_for(device);  // refuses any other device
#endif
  return on_host;
}

}  // namespace tape::detail
