#pragma once

#include "kernels/cuda/device_code.cuh"

namespace tape::detail::cuda {

// An array of int32 or of int64, so that one kernel serves both.
struct IntegerArray {
  std::byte* data = nullptr;
  bool wide = false;

  __device__ std::int64_t operator[](std::int64_t i) const {
    return wide ? reinterpret_cast<const std::int64_t*>(data)[i]
                : reinterpret_cast<const std::int32_t*>(data)[i];
  }
  __device__ void set(std::int64_t i, std::int64_t value) const {
    if (wide) {
      reinterpret_cast<std::int64_t*>(data)[i] = value;
    } else {
      reinterpret_cast<std::int32_t*>(data)[i] = static_cast<std::int32_t>(value);
    }
  }
};

}  // namespace tape::detail::cuda
