#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tape/api/runtime.h"
#include "tape/api/shape.h"
#include "tape/detail/element_types.h"

namespace tape {

namespace detail {
struct TensorImpl;
void retain(TensorImpl* impl) noexcept;
void release(TensorImpl* impl) noexcept;
[[noreturn]] void fail_to_allocate(std::size_t count, std::size_t element_bytes);
}  // namespace detail

/// An immutable n-dimensional value. A copy is cheap, and is the same tensor to a tape.
class Tensor {
 public:
  /// An undefined tensor: every use but defined() throws.
  Tensor() = default;
  Tensor(const Tensor& other) noexcept : impl_(other.impl_) {
    if (impl_ != nullptr) detail::retain(impl_);
  }
  Tensor(Tensor&& other) noexcept : impl_(std::exchange(other.impl_, nullptr)) {}
  /// Only for lvalues, so that `x[0] = y` does not compile.
  Tensor& operator=(Tensor other) & noexcept {
    std::swap(impl_, other.impl_);
    return *this;
  }
  ~Tensor() {
    if (impl_ != nullptr) detail::release(impl_);
  }

  bool defined() const { return impl_ != nullptr; }
  const Shape& shape() const&;
  /// A copy, so that `for (auto extent : f(x).shape())` outlives the temporary.
  Shape shape() const&&;
  int rank() const;
  /// The extent of an axis; -1 is the last.
  std::int64_t dim(detail::Integer axis) const;
  /// The number of elements.
  std::int64_t size() const;
  DType dtype() const;
  Device device() const;

  /// The one element, converted to T.
  template <detail::Arithmetic T>
  T item() const {
    detail::ReadType<T> value{};
    read_item(&value, detail::dtype_of<detail::ReadType<T>>());
    return detail::from_read_type<T>(value);
  }
  /// The elements in row-major order, converted to T.
  template <detail::Arithmetic T>
  std::vector<T> to_vector() const;

  /// The same values on another device. Differentiable.
  Tensor to(Device device) const;
  /// One slice along axis 0, without that axis; -1 is the last.
  Tensor operator[](detail::Integer index) const;

 private:
  friend struct detail::Access;
  void read(void* destination, DType dtype) const;
  void read_item(void* destination, DType dtype) const;

  detail::TensorImpl* impl_ = nullptr;
};

using Tensors = std::vector<Tensor>;
using NamedTensors = std::map<std::string, Tensor>;

/// Prints as NumPy does, and elides tensors of more than 1,000 elements.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

template <detail::Arithmetic T>
std::vector<T> Tensor::to_vector() const {
  using Read = detail::ReadType<T>;
  const auto count = static_cast<std::size_t>(size());
  std::vector<T> values;
  try {
    values.resize(count);
  } catch (const std::exception&) {
    detail::fail_to_allocate(count, sizeof(T));
  }
  if constexpr (std::same_as<Read, T> && !std::same_as<T, bool>) {
    read(values.data(), detail::dtype_of<T>());
  } else {
    detail::SmallVector<Read, 1> staged(count);
    read(staged.data(), detail::dtype_of<Read>());
    for (std::size_t i = 0; i < count; ++i) values[i] = detail::from_read_type<T>(staged[i]);
  }
  return values;
}

}  // namespace tape
