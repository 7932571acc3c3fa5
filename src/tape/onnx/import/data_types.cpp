#include "tape/onnx/import/data_types.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/support.h"
#include "tape/io/diagnostics.h"

namespace tape::detail::importer {
namespace {

// By TensorProto.DataType, of which the installed ONNX may know only the first.
constexpr std::array<ElementFormat, 29> element_formats = {{
    {"undefined"},
    {"float", "F32", DType::float32, 32},
    {"uint8", "U8", DType::uint8, 8},
    {"int8", "I8", DType::int32, 8, Encoding::signed_integer},
    {"uint16", "U16", DType::int32, 16, Encoding::unsigned_integer},
    {"int16", "I16", DType::int32, 16, Encoding::signed_integer},
    {"int32", "I32", DType::int32, 32},
    {"int64", "I64", DType::int64, 64},
    {"string"},
    {"bool", "BOOL", DType::boolean, 8},
    {"float16", "F16", DType::float16, 16},
    {"double", "F64", DType::float64, 64},
    {"uint32", "U32", DType::int64, 32, Encoding::unsigned_integer},
    {"uint64", "U64", DType::int64, 64, Encoding::unsigned_integer},
    {"complex64"},
    {"complex128"},
    {"bfloat16", "BF16", DType::bfloat16, 16},
    {"float8e4m3fn", "", DType::float32, 8, Encoding::finite_float, 3},
    {"float8e4m3fnuz", "", DType::float32, 8, Encoding::one_zero_float, 3},
    {"float8e5m2", "", DType::float32, 8, Encoding::ieee_float, 2},
    {"float8e5m2fnuz", "", DType::float32, 8, Encoding::one_zero_float, 2},
    {"uint4", "", DType::int32, 4, Encoding::unsigned_integer},
    {"int4", "", DType::int32, 4, Encoding::signed_integer},
    {"float4e2m1", "", DType::float32, 4, Encoding::numbers_only, 1},
    {"float8e8m0", "", DType::float32, 8, Encoding::power_of_two},
    {"uint2", "", DType::int32, 2, Encoding::unsigned_integer},
    {"int2", "", DType::int32, 2, Encoding::signed_integer},
    {"float6e2m3", "", DType::float32, 6, Encoding::numbers_only, 3},
    {"float6e3m2", "", DType::float32, 6, Encoding::numbers_only, 2},
}};

[[noreturn]] void refuse_dtype(std::int64_t code) {
  if (code < 0 || code >= std::ssize(element_formats))
    io::refuse("the dtype with code {} is not handled", code);
  std::string upper = element_formats[code].name;
  for (char& letter : upper) letter = static_cast<char>(letter >= 'a' ? letter - 'a' + 'A' : letter);
  io::refuse("the dtype {} (TensorProto.{}) is not handled", element_formats[code].name, upper);
}

bool has_negative_integers(const ElementFormat& format) {
  return format.encoding != Encoding::unsigned_integer && format.dtype != DType::uint8;
}

double value_of_code(const ElementFormat& format, int code) {
  using enum Encoding;
  const int sign_bit = 1 << (format.bits - 1);
  if (!is_float(format.dtype)) return code > format.highest() ? code - 2 * sign_bit : code;
  if (format.encoding == power_of_two) return code == 255 ? NAN : std::ldexp(1.0, code - 127);

  const int magnitude = code % sign_bit;
  const int one = 1 << format.mantissa_bits;
  const int exponent = magnitude / one;
  const int fraction = magnitude % one;
  const int exponents = sign_bit / one;
  const double sign = code >= sign_bit ? -1 : 1;
  if (format.encoding == ieee_float && exponent == exponents - 1)
    return fraction == 0 ? sign * unbounded : NAN;
  if (format.encoding == finite_float && magnitude == sign_bit - 1) return NAN;
  if (format.encoding == one_zero_float && code == sign_bit) return NAN;
  const int bias = exponents / 2 - (format.encoding == one_zero_float ? 0 : 1);
  return sign * std::ldexp(exponent > 0 ? one + fraction : fraction,
                           std::max(exponent, 1) - bias - format.mantissa_bits);
}

template <class Element>
Tensor decoded_as(const Tensor& packed, const ElementFormat& format, int stride, const Shape& shape) {
  const std::vector<double> values = format.code_values();
  const auto bytes = packed.elements<std::uint8_t>();
  return generate<Element>(shape, [&](std::span<Element> elements) {
    std::size_t next = 0;
    std::size_t waiting = 0;
    int waiting_bits = 0;
    for (Element& element : elements) {
      if (waiting_bits < stride) {
        waiting |= std::size_t{bytes[next++]} << waiting_bits;
        waiting_bits += 8;
      }
      element = static_cast<Element>(values[waiting & (values.size() - 1)]);
      waiting >>= stride;
      waiting_bits -= stride;
    }
  });
}

}  // namespace

std::int64_t ElementFormat::lowest() const { return has_negative_integers(*this) ? -highest() - 1 : 0; }

std::int64_t ElementFormat::highest() const {
  return INT64_MAX >> std::max(64 - bits - (has_negative_integers(*this) ? 0 : 1), 0);
}

std::vector<double> ElementFormat::code_values() const {
  std::vector<double> values(std::size_t{1} << bits);
  for (std::size_t code = 0; code < values.size(); ++code)
    values[code] = value_of_code(*this, static_cast<int>(code));
  return values;
}

const ElementFormat& element_format(std::int64_t code) {
  if (code < 0 || code >= std::ssize(element_formats) || element_formats[code].bits == 0) refuse_dtype(code);
  return element_formats[code];
}

const ElementFormat& element_format(DType dtype, NarrowType narrow) {
  if (narrow != nullptr) return *narrow;
  return *std::ranges::find_if(element_formats, [&](const ElementFormat& format) {
    return format.bits > 0 && format.encoding == Encoding::native && format.dtype == dtype;
  });
}

const io::StoredType& loadable_type(std::int64_t code) {
  const ElementFormat& format = element_format(code);
  return *io::find_safetensors_type(format.is_coded() ? "U8" : format.safetensors_name);
}

NarrowType narrow_type(std::int64_t code) {
  const ElementFormat& format = element_format(code);
  return format.encoding != Encoding::native ? &format : nullptr;
}

Tensor decoded(const Tensor& bytes, const ElementFormat& format, int stride, const Shape& shape) {
  return (is_float(format.dtype) ? decoded_as<float> : decoded_as<std::int32_t>)(bytes, format, stride,
                                                                                 shape);
}

}  // namespace tape::detail::importer
