// The one file that names the backends.
#include "kernels/cpu/cpu_backend.h"
#include "tape/core/fail.h"

namespace tape {

detail::Backend& detail::backend_for(Device device) {
  static constinit cpu::CpuBackend cpu_backend;
  if (device != Device::cpu()) fail<DeviceError>("{} cannot be used: this build has no CUDA backend", device);
  return cpu_backend;
}

int cuda_device_count() noexcept { return 0; }

std::string build_info() {
  return fmt::format("tape {}; {}; no CUDA", TAPE_VERSION, detail::backend_for(Device::cpu()).description());
}

}  // namespace tape
