// What every kernel is written with.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <tuple>

#include "kernels/cuda/cuda_backend.h"

namespace tape::detail::cuda {

// For range-for: first, first + step, ... below last.
struct Share {
  std::int64_t first, last, step;

  __device__ Share begin() const { return *this; }
  __device__ std::int64_t end() const { return last; }
  __device__ std::int64_t operator*() const { return first; }
  __device__ bool operator!=(std::int64_t limit) const { return first < limit; }
  __device__ void operator++() { first += step; }
};

// The items of [0, count) that fall to this thread.
__device__ inline Share thread_share(std::int64_t count) {
  return {std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x, count, std::int64_t{gridDim.x} * blockDim.x};
}
// Those that fall to this block. All its threads go round together, so the loop may hold barriers.
__device__ inline Share block_share(std::int64_t count) { return {blockIdx.x, count, gridDim.x}; }

// Calls visitor<value>() for an enumerator from `first` to `last`. It is a switch whose cases come from a
// template.
template <auto first, auto last, class Visitor>
__device__ __forceinline__ auto select_case(decltype(first) value, Visitor visitor) {
  if constexpr (first == last) {
    return visitor.template operator()<first>();
  } else {
    using Enum = decltype(first);
    constexpr int middle = (static_cast<int>(first) + static_cast<int>(last)) / 2;
    if (value <= static_cast<Enum>(middle))
      return select_case<first, static_cast<Enum>(middle)>(value, visitor);
    return select_case<static_cast<Enum>(middle + 1), last>(value, visitor);
  }
}

// Kernels take booleans as bytes.
template <DType dtype>
using Stored = std::tuple_element_t<
    static_cast<std::size_t>(dtype),
    std::tuple<std::uint8_t, std::uint8_t, std::int32_t, std::int64_t, Float16, BFloat16, float, double>>;

template <class Visitor>
void visit_stored(DType dtype, Visitor visitor) {
  visit_dtype(dtype, [&]<class T>() {
    visitor.template operator()<std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>>();
  });
}

// What arithmetic on T is done in, and what long sums of it are kept in.
template <class T>
using Computed = std::conditional_t<HalfType<T>, float, T>;
template <class T>
using Total = std::conditional_t<std::integral<T>, std::int64_t, double>;

// Floats round, and integers wrap.
template <class T>
constexpr T from_total(Total<T> total) {
  if constexpr (std::integral<T>) {
    return static_cast<T>(total);
  } else {
    return convert<T>(total);
  }
}

template <class T>
__device__ T read_at(const std::byte* at) {
  return *reinterpret_cast<const T*>(at);
}

}  // namespace tape::detail::cuda
