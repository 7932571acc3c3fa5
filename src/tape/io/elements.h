// A tensor's elements as files hold them.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "tape/api/tensor.h"
#include "tape/io/input.h"

namespace tape::detail::io {

struct StoredType {
  std::string_view safetensors_name;
  std::string_view numpy_name;  // without the byte order; empty if NumPy lacks the type
  std::size_t bytes;
  DType dtype;  // what it loads as
  // Converts in place, for the types that a tensor cannot have.
  void (*widen)(std::byte* elements, std::int64_t count) = nullptr;
};

// These give null for a type that cannot be loaded.
const StoredType* find_safetensors_type(std::string_view name);
const StoredType* find_numpy_type(std::string_view name);
const StoredType& stored_type(DType dtype);

struct StoredArray {
  const StoredType* type = nullptr;
  Dims extents{};
  std::endian order = std::endian::little;
  bool column_major = false;

  void add_extent(std::uint64_t extent);
  std::uint64_t bytes() const;
};

// On the default device.
Tensor read_elements(ByteStream& stream, const StoredArray& array);

// A tensor's elements in host memory, row-major and little-endian. It copies only if they are not so already.
class ElementBytes {
 public:
  explicit ElementBytes(const Tensor& tensor);
  std::string_view bytes() const;

 private:
  Tensor dense_;
};

// Throws unless the tensors are defined, not too many, and named in UTF-8.
void check_savable(const NamedTensors& tensors);

}  // namespace tape::detail::io
