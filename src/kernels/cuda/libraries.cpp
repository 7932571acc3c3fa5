#include "kernels/cuda/libraries.h"

#include <cublas_v2.h>
#include <dlfcn.h>

#include "kernels/cuda/devices.h"
#include "tape/core/fail.h"

namespace tape::detail::cuda {
namespace {

// Where the loader looks, and then in the toolkit that built this library.
void* open_cublas() {
  const std::string name = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
  if (void* library = dlopen(name.c_str(), RTLD_NOW)) return library;
  const std::string reason = dlerror();
  if (void* library = dlopen((TAPE_CUDA_LIBRARY_DIR "/" + name).c_str(), RTLD_NOW)) return library;
  fail<DeviceError>(
      "products on CUDA need cuBLAS, which cannot be loaded: {}; add its folder to LD_LIBRARY_PATH", reason);
}

}  // namespace

void* find_cublas_function(const char* name) {
  static void* const library = open_cublas();
  void* function = dlsym(library, name);
  if (function == nullptr) fail<DeviceError>("the cuBLAS that was loaded has no function {}", name);
  return function;
}

std::string describe_build() {
  return fmt::format("CUDA {}.{} for {}", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10,
                     TAPE_CUDA_TARGETS);
}

}  // namespace tape::detail::cuda
