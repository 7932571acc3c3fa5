#pragma once

#include "ops/support.h"

namespace tape::detail {

// matmul with a result of the compute dtype. Either factor may have 16 bits, and is not widened whole.
Tensor wide_matmul(const Tensor& a, const Tensor& b);

// A product of two batches of matrices, whose result has `dtype`.
using MatrixProduct = Tensor (*)(const Tensor& a, const Tensor& b, DType dtype);
// The batching rule of such a product, for the op that does it.
Tensor batch_product(OpRef op, Batch& factors);
// The backward rule of such a product. A factor that the batch shares never gets a large gradient for each
// entry.
void transpose_product(MatrixProduct product, Pullback& pull);

}  // namespace tape::detail
