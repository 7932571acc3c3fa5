// From a thread's flat position to places in strided tensors. All of it is 64-bit.
#pragma once

#include <utility>

#include "kernels/cuda/device_code.cuh"

namespace tape::detail::cuda {

// Divides by multiplying (Granlund and Montgomery, 1994), because a GPU has no instruction for division.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(std::int64_t value)
      : value_(std::max<std::int64_t>(value, 1)),
        shift_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value_ - 1)))) {
    magic_ += static_cast<std::uint64_t>(
        (static_cast<__uint128_t>((std::uint64_t{1} << shift_) - value_) << 64) / value_);
  }

  constexpr std::int64_t value() const { return value_; }
  // These two are for numbers from 0 up.
  __device__ std::int64_t quotient(std::int64_t number) const {
    const auto bits = static_cast<std::uint64_t>(number);
    return static_cast<std::int64_t>((__umul64hi(bits, magic_) + bits) >> shift_);
  }
  // Returns the remainder, and leaves the quotient in `number`.
  __device__ std::int64_t split(std::int64_t& number) const {
    const std::int64_t whole = number;
    number = quotient(whole);
    return whole - number * value_;
  }

 private:
  std::int64_t value_ = 1;
  std::uint64_t magic_ = 1;
  int shift_ = 0;
};

// A view's strides in bytes, once it is broadcast to `shape`.
inline Strides byte_steps(const View& x, const Shape& shape) {
  Strides steps = broadcast_strides(x.shape, x.strides, shape);
  for (std::int64_t& step : steps) step *= size_of(x.dtype);
  return steps;
}

// Steps through a shape that is not empty in row-major order, keeping several offsets. Axes that all of them
// cross as one are merged. An empty list of steps stands for zeros.
template <std::size_t count>
struct Walk {
  using Offsets = std::array<std::int64_t, count>;
  struct Axis {
    Divisor extent;
    Offsets steps{};
  };

  Walk(const Shape& shape, const std::array<Strides, count>& steps) {
    std::int64_t merged = 1;
    for (int axis = rank_of(shape); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      Offsets own{};
      bool continues = merged > 1;
      for (std::size_t i = 0; i < count; ++i) {
        if (!steps[i].empty()) own[i] = steps[i][axis];
        continues = continues && own[i] == axes[rank - 1].steps[i] * merged;
      }
      if (!continues) {
        if (merged > 1) axes[rank++ - 1].extent = Divisor(std::exchange(merged, 1));
        axes[rank - 1].steps = own;
      }
      merged *= shape[axis];
    }
    axes[rank - 1].extent = Divisor(merged);
  }

  // From now on, one position of the axis stands for `size` of them.
  void group(int axis, std::int64_t size) {
    axes[axis].extent = Divisor(divide_up(axes[axis].extent.value(), size));
    for (std::int64_t& step : axes[axis].steps) step *= size;
  }
  std::int64_t size() const {
    std::int64_t positions = 1;
    for (int axis = 0; axis < rank; ++axis) positions *= axes[axis].extent.value();
    return positions;
  }

  __device__ Offsets operator()(std::int64_t position) const {
    Offsets offsets{};
#pragma unroll 1
    for (int axis = 0; axis < rank; ++axis) {
      const std::int64_t coordinate = axis + 1 < rank ? axes[axis].extent.split(position) : position;
      for (std::size_t i = 0; i < count; ++i) offsets[i] += coordinate * axes[axis].steps[i];
    }
    return offsets;
  }

  int rank = 1;
  std::array<Axis, max_rank> axes;  // innermost first
};

}  // namespace tape::detail::cuda
