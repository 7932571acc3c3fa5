// ONNX's element types, by their TensorProto.DataType code, and the dtypes that hold them.
#pragma once

#include "tape/io/elements.h"

namespace tape::detail::importer {

// ONNX's name for an integer type that tensors lack and hold in a wider one, or null.
using NarrowType = const char*;

// These refuse, by name, a type that cannot be loaded.
const io::StoredType& loadable_type(std::int64_t code);
NarrowType narrow_type(std::int64_t code);
// It refuses narrow types too.
DType exact_dtype(std::int64_t code);

}  // namespace tape::detail::importer
