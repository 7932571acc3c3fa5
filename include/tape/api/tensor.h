#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tape/api/indexing.h"
#include "tape/api/runtime.h"
#include "tape/api/shape.h"
#include "tape/detail/element_types.h"

namespace tape {

class Operand;
class Tensor;

namespace detail {
struct TensorImpl;
template <class T>
class Elements;
void retain(TensorImpl* impl) noexcept;
void release(TensorImpl* impl) noexcept;
[[noreturn]] void fail_to_allocate(std::size_t count, std::size_t element_bytes);
Tensor indexed(const Tensor& x, const Indices& indices);

// What Tensor::at() gives. It refers to the tensor, so it is used within the same expression.
class [[nodiscard]] Place : Pinned {
 public:
  Place(const Tensor& base, Tensor* donor, Indices indices)
      : base_(base), donor_(donor), indices_(std::move(indices)) {}

  /// A new tensor, with `values` at this place. They broadcast to its shape.
  [[nodiscard]] Tensor set(Operand values) &&;
  /// The same, with `values` added.
  [[nodiscard]] Tensor add(Operand values) &&;

 private:
  Tensor changed(const char* name, bool adds, Operand& values) const;

  const Tensor& base_;
  Tensor* donor_;
  Indices indices_;
};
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

  /// The elements in row-major order, as a range of const T with data() and size(). T must be the dtype's.
  /// The range keeps them alive and unchanged, and is no copy if the tensor is dense and on the CPU.
  template <detail::ElementType T>
  detail::Elements<T> elements(detail::Location where = detail::Location::here()) const;

  /// The same values on another device. Differentiable.
  Tensor to(Device device) const;
  /// One slice along axis 0, without that axis; -1 is the last.
  Tensor operator[](detail::RowIndex row) const;
  /// NumPy's basic indexing, as a view. An index is an integer, or something from namespace indexing.
  template <class... More>
  Tensor operator()(const detail::Index& first, const More&... more) const {
    return detail::indexed(*this, {first, more...});
  }
  /// A part to replace or add to: `x.at(0, Range(2)).set(1)`.
  template <class... More>
  detail::Place at(const detail::Index& first, const More&... more) const& {
    return {*this, nullptr, {first, more...}};
  }
  /// `x = std::move(x).at(i).set(y)` costs only the size of the part.
  template <class... More>
  detail::Place at(const detail::Index& first, const More&... more) && {
    return {*this, this, {first, more...}};
  }

 private:
  friend struct detail::Access;
  void read(void* destination, DType dtype) const;
  void read_item(void* destination, DType dtype) const;

  detail::TensorImpl* impl_ = nullptr;
};

using Tensors = std::vector<Tensor>;
using NamedTensors = std::map<std::string, Tensor>;

/// Prints as NumPy does, with the stream's precision and notation, and elides tensors of more than 1,000
/// elements.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

namespace detail {

struct HostElements {
  Tensor keeper;
  void* first;
  std::size_t count;
};
HostElements host_elements(const Tensor& tensor, DType dtype, Location where);

template <class T>
class Elements {
 public:
  using value_type = T;
  explicit Elements(HostElements memory) : memory_(std::move(memory)) {}

  const T* data() const { return static_cast<const T*>(memory_.first); }
  std::size_t size() const { return memory_.count; }
  bool empty() const { return size() == 0; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size(); }
  const T& operator[](std::size_t i) const { return data()[i]; }

 private:
  HostElements memory_;
};

}  // namespace detail

template <detail::ElementType T>
detail::Elements<T> Tensor::elements(detail::Location where) const {
  return detail::Elements<T>(detail::host_elements(*this, detail::dtype_of<T>(), where));
}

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
