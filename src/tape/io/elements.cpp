#include "tape/io/elements.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "tape/core/backend.h"
#include "tape/core/tensor_impl.h"
#include "tape/io/diagnostics.h"

namespace tape::detail::io {
namespace {

// From the back, so that no element is overwritten before it is read.
template <class Stored, class Element>
void widen_in_place(std::byte* elements, std::int64_t count) {
  for (std::int64_t i = count - 1; i >= 0; --i) {
    Stored stored = 0;
    std::memcpy(&stored, elements + i * sizeof(Stored), sizeof(Stored));
    if (!std::in_range<Element>(stored)) refuse("its uint64 value {} does not fit in int64", stored);
    reinterpret_cast<Element*>(elements)[i] = static_cast<Element>(+stored);
  }
}

// What an 8-bit float has in place of IEEE's infinities and NaNs.
enum class Float8Specials : std::uint8_t { ieee, all_ones_is_nan, negative_zero_is_nan };

template <int mantissa_bits, int bias, Float8Specials specials>
float decode_float8(int bits) {
  using enum Float8Specials;
  constexpr int one = 1 << mantissa_bits;
  const int magnitude = bits & 0x7f, exponent = magnitude / one, mantissa = magnitude % one;
  const float sign = bits == magnitude ? 1 : -1;
  if (specials == ieee && exponent == 0x7f / one) return mantissa == 0 ? sign * INFINITY : NAN;
  if (specials == all_ones_is_nan && magnitude == 0x7f) return NAN;
  if (specials == negative_zero_is_nan && bits == 0x80) return NAN;
  return std::ldexp(sign * static_cast<float>(exponent == 0 ? mantissa : one + mantissa),
                    std::max(exponent, 1) - bias - mantissa_bits);
}

float decode_power_of_two(int bits) { return bits == 0xff ? NAN : std::ldexp(1.0F, bits - 127); }

template <float (*decode)(int)>
void widen_float8(std::byte* elements, std::int64_t count) {
  std::array<float, 256> values{};
  for (int bits = 0; bits < 256; ++bits) values[bits] = decode(bits);
  for (std::int64_t i = count - 1; i >= 0; --i)
    reinterpret_cast<float*>(elements)[i] = values[std::to_integer<std::size_t>(elements[i])];
}

// The first eight are in the order of DType.
constexpr std::array<StoredType, 18> stored_types = {{
    {"BOOL", "b1", 1, DType::boolean},
    {"U8", "u1", 1, DType::uint8},
    {"I32", "i4", 4, DType::int32},
    {"I64", "i8", 8, DType::int64},
    {"F16", "f2", 2, DType::float16},
    {"BF16", "", 2, DType::bfloat16},
    {"F32", "f4", 4, DType::float32},
    {"F64", "f8", 8, DType::float64},
    {"I8", "i1", 1, DType::int32, widen_in_place<std::int8_t, std::int32_t>},
    {"I16", "i2", 2, DType::int32, widen_in_place<std::int16_t, std::int32_t>},
    {"U16", "u2", 2, DType::int32, widen_in_place<std::uint16_t, std::int32_t>},
    {"U32", "u4", 4, DType::int64, widen_in_place<std::uint32_t, std::int64_t>},
    {"U64", "u8", 8, DType::int64, widen_in_place<std::uint64_t, std::int64_t>},
    {"F8_E4M3", "", 1, DType::float32, widen_float8<decode_float8<3, 7, Float8Specials::all_ones_is_nan>>},
    {"F8_E4M3FNUZ", "", 1, DType::float32,
     widen_float8<decode_float8<3, 8, Float8Specials::negative_zero_is_nan>>},
    {"F8_E5M2", "", 1, DType::float32, widen_float8<decode_float8<2, 15, Float8Specials::ieee>>},
    {"F8_E5M2FNUZ", "", 1, DType::float32,
     widen_float8<decode_float8<2, 16, Float8Specials::negative_zero_is_nan>>},
    {"F8_E8M0", "", 1, DType::float32, widen_float8<decode_power_of_two>},
}};

const StoredType* find_stored_type(std::string_view name, std::string_view StoredType::* column) {
  const auto found = std::ranges::find(stored_types, name, column);
  return name.empty() || found == stored_types.end() ? nullptr : &*found;
}

void reverse_element_bytes(std::byte* elements, std::int64_t count, std::int64_t element_bytes) {
  visit_size(element_bytes, [&]<class Bits>() {
    for (std::int64_t i = 0; i < count; ++i)
      std::reverse(elements + i * sizeof(Bits), elements + (i + 1) * sizeof(Bits));
  });
}

Tensor to_row_major(const TensorImpl& with_axes_reversed) {
  Dims order;
  for (int axis = with_axes_reversed.rank() - 1; axis >= 0; --axis) order.push_back(axis);
  return copy_of(with_axes_reversed.permuted(order), with_axes_reversed.dtype);
}

}  // namespace

const StoredType* find_safetensors_type(std::string_view name) {
  return find_stored_type(name, &StoredType::safetensors_name);
}
const StoredType* find_numpy_type(std::string_view name) {
  return find_stored_type(name, &StoredType::numpy_name);
}
const StoredType& stored_type(DType dtype) { return stored_types[static_cast<std::size_t>(dtype)]; }

void StoredArray::add_extent(std::uint64_t extent) {
  if (extents.size() == max_rank) refuse("its rank is above the limit of {}", max_rank);
  if (!std::in_range<std::int64_t>(extent)) refuse("its extent of {} overflows", extent);
  extents.push_back(static_cast<std::int64_t>(extent));
}

std::uint64_t StoredArray::bytes() const try {
  return static_cast<std::uint64_t>(element_count(extents)) * type->bytes;
} catch (const InvalidArgument&) {
  refuse("the size of its shape {} overflows", extents);
}

Tensor read_elements(ByteStream& stream, const StoredArray& array) {
  const StoredType& type = *array.type;
  const std::uint64_t bytes = array.bytes();
  stream.require(bytes);
  Dims extents = array.extents;
  if (array.column_major) std::ranges::reverse(extents);
  Tensor tensor = allocate({extents, type.dtype});
  const TensorImpl& stored = impl_of(tensor);
  stream.read(stored.data, bytes);

  if (array.order != std::endian::native) reverse_element_bytes(stored.data, stored.size, type.bytes);
  if (type.widen != nullptr) type.widen(stored.data, stored.size);
  // Any byte but 0 is true to NumPy, while a C++ bool must be 0 or 1.
  if (type.dtype == DType::boolean) {
    std::transform(stored.data, stored.data + stored.size, stored.data,
                   [](std::byte flag) { return static_cast<std::byte>(flag != std::byte{0}); });
  }
  if (array.column_major) tensor = to_row_major(stored);
  if (default_device() == Device::cpu()) return tensor;
  return upload(impl_of(tensor).data, {tensor.shape(), type.dtype, default_device()});
}

ElementBytes::ElementBytes(const Tensor& tensor) : dense_(tensor) {
  constexpr bool swapped = std::endian::native != std::endian::little;
  const TensorImpl& source = impl_of(tensor);
  require_elements(source);
  if (source.dense && source.device == Device::cpu() && !swapped) return;
  dense_ = allocate({source.shape, source.dtype});
  backend_for(source.device).download(source, source.dtype, impl_of(dense_).data);
  if (swapped) reverse_element_bytes(impl_of(dense_).data, source.size, size_of(source.dtype));
}

std::string_view ElementBytes::bytes() const {
  const TensorImpl& dense = impl_of(dense_);
  return {dense.as<const char>(), static_cast<std::size_t>(dense.bytes())};
}

void check_savable(const NamedTensors& tensors) {
  check_tensor_count(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) fail("the tensor {} is undefined", excerpt(name));
    require_elements(impl_of(tensor));
    check_utf8_name(name);
  }
}

}  // namespace tape::detail::io
