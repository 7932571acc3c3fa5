#pragma once

#include <functional>

#include "ops/support.h"

namespace tape::detail {

// matmul with a result of the compute dtype. Either factor may have 16 bits, and is not widened whole.
Tensor wide_matmul(const Tensor& a, const Tensor& b);
// matmul that no PrecisionScope affects.
Tensor full_matmul(const Tensor& a, const Tensor& b);
// What this thread's PrecisionScope means for a product of such a factor.
Precision precision_for(const TensorSpec& factor);

// A product of two batches of matrices, whose result has `dtype`.
using MatrixProduct = std::function<Tensor(const Tensor& a, const Tensor& b, DType dtype)>;
// The batching rule of such a product, for the op that does it.
Tensor batch_product(OpRef op, Batch& factors);
// The backward rule of such a product. A factor that the batch shares never gets a large gradient for each
// entry.
void transpose_product(const MatrixProduct& product, Pullback& pull);

}  // namespace tape::detail
