// ONNX's element types, by their TensorProto.DataType code, and the dtypes that hold them.
#pragma once

#include <vector>

#include "tape/io/elements.h"

namespace tape::detail::importer {

enum class Encoding : std::uint8_t {
  native,  // a tensor has this type
  signed_integer,
  unsigned_integer,
  // Floats of up to 8 bits, which differ in the codes that are no numbers.
  ieee_float,      // the highest exponent is infinite or NaN
  finite_float,    // the highest code of each sign is NaN
  one_zero_float,  // the code of -0 is NaN
  numbers_only,
  power_of_two  // it has no sign, no mantissa and no 0
};

struct ElementFormat {
  const char* name;
  const char* safetensors_name = "";  // empty if files hold codes, which decoded() turns into values
  DType dtype = DType::float32;       // what holds it
  int bits = 0;                       // 0 if it is not handled
  Encoding encoding = Encoding::native;
  int mantissa_bits = 0;

  bool is_coded() const { return *safetensors_name == '\0'; }
  // Of an integer type. For uint64 the highest is int64's.
  std::int64_t lowest() const;
  std::int64_t highest() const;
  // The value of each code, for a type of up to 8 bits.
  std::vector<double> code_values() const;
};

// A type that tensors lack and hold in a wider one, or null.
using NarrowType = const ElementFormat*;

// These refuse, by name, a type that cannot be loaded.
const ElementFormat& element_format(std::int64_t code);
const io::StoredType& loadable_type(std::int64_t code);  // bytes, for a coded type
NarrowType narrow_type(std::int64_t code);
// The type of a value that is held in `dtype`.
const ElementFormat& element_format(DType dtype, NarrowType narrow);

// From a list of bytes that holds a code in every `stride` bits, lowest first.
Tensor decoded(const Tensor& bytes, const ElementFormat& format, int stride, const Shape& shape);

}  // namespace tape::detail::importer
