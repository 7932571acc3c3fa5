#pragma once

#include "tape/onnx/import/op.h"

namespace tape::detail::importer {

using IntegerFunction = std::int64_t (*)(std::int64_t, std::int64_t);

// Integer arithmetic that the backends lack, done on the host. It broadcasts, and the result wraps.
Tensor on_integers(const Tensor& a, const Tensor& b, IntegerFunction function);
// As cast(), but an integer that does not fit loses its high bits, where cast() saturates.
Tensor wrapping_cast(const Tensor& x, DType dtype);

}  // namespace tape::detail::importer
