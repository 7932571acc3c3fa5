#pragma once

#include "kernels/cuda/cuda_backend.h"

namespace tape::detail::cuda {

// cuBLAS may keep one running sum for each element. So a long product is taken in parts, which a reduction
// adds.
void multiply_in_parts(Backend& backend, const Queue& queue, const Product& product);

}  // namespace tape::detail::cuda
