#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tape/core/dtype.h"
#include "tape/core/layout.h"

namespace tape::detail {

// All that is known of a tensor without its data.
struct TensorSpec {
  Shape shape;
  DType dtype = DType::float32;
  Device device = Device::cpu();

  int rank() const { return rank_of(shape); }
  TensorSpec with(Shape other) const { return {std::move(other), dtype, device}; }
  TensorSpec with(DType other) const { return {shape, other, device}; }
  bool operator==(const TensorSpec&) const = default;
};

// A strided window on memory that someone else owns. Kernels read and write nothing else.
struct View : TensorSpec {
  View(const TensorSpec& spec, void* first);  // dense
  View(const TensorSpec& spec, void* first, Strides steps);

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
  std::int64_t bytes() const { return size * size_of(dtype); }

  // `count` positions of one axis, from `start` in steps of `step`.
  View sliced(int axis, std::int64_t start, std::int64_t count, std::int64_t step = 1) const;
  View without_axis(int axis) const;  // of extent 1
  View permuted(const Dims& order) const;
  View broadcast(const Shape& to) const;

  bool dense = true;    // row-major with no gaps
  bool traced = false;  // it has no elements, and stands for a value of a trace or for a mapped one
  bool mapped = false;  // see mapped.h
  std::int64_t size;
  std::byte* data;
  Strides strides;
};

[[noreturn]] void fail_traced(const View& view);
inline void require_elements(const View& view) {
  if (view.traced) fail_traced(view);
}

using Views = std::span<const View* const>;

}  // namespace tape::detail
