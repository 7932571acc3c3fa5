#include "kernels/cuda/libraries.h"

#include <cublas_v2.h>
#include <cusolverDn.h>
#include <dlfcn.h>

#include "kernels/cuda/devices.h"
#include "tape/core/fail.h"

namespace tape::detail::cuda {
namespace {

// Where the loader looks, and then in the toolkit that built this library.
void* open_library(const char* title, const std::string& name, const char* need) {
  if (void* library = dlopen(name.c_str(), RTLD_NOW)) return library;
  const std::string reason = dlerror();
  if (void* library = dlopen((TAPE_CUDA_LIBRARY_DIR "/" + name).c_str(), RTLD_NOW)) return library;
  fail<DeviceError>("{} on CUDA need {}, which cannot be loaded: {}; add its folder to LD_LIBRARY_PATH", need,
                    title, reason);
}

void* find_function(void* library, const char* title, const char* name) {
  void* function = dlsym(library, name);
  if (function == nullptr) fail<DeviceError>("the {} that was loaded has no function {}", title, name);
  return function;
}

}  // namespace

void* find_cublas_function(const char* name) {
  static void* const library =
      open_library("cuBLAS", fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR), "products");
  return find_function(library, "cuBLAS", name);
}

void* find_cusolver_function(const char* name) {
  static void* const library =
      open_library("cuSOLVER", fmt::format("libcusolver.so.{}", CUSOLVER_VER_MAJOR), "factorisations");
  return find_function(library, "cuSOLVER", name);
}

std::string describe_build() {
  return fmt::format("CUDA {}.{} for {}", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10,
                     TAPE_CUDA_TARGETS);
}

}  // namespace tape::detail::cuda
