// What the quantisation ops share with the quantised products.
#pragma once

#include "tape/onnx/import/op.h"

namespace tape::detail::importer {

// The type of a result that has this input as its zero point.
const ElementFormat& zero_point_format(const NodeReader& node, std::size_t input);
// From steps of the scale to the quantised type. The zero point may be undefined.
Tensor quantized(const Tensor& steps, const Tensor& zero_point, const ElementFormat& to,
                 bool saturates = true);
// As float32. The zero point may be undefined.
Tensor centred(const Tensor& x, const Tensor& zero_point);

}  // namespace tape::detail::importer
