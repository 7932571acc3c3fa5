#pragma once

#include <cstdint>

#include "tape/api/tensor.h"

namespace tape {

namespace detail {
struct RngState {
  std::uint64_t key;
  std::uint64_t draws;
};
}  // namespace detail

/// A counter-based generator (Philox 4x32-10). Copies continue independently from the same point, and the
/// numbers do not depend on the count of threads.
class Rng {
 public:
  explicit Rng(std::uint64_t seed) : state_{seed, 0} {}

  /// An independent generator. This one moves on, as after any draw.
  Rng split();
  Tensor normal(const Shape& shape, DType dtype = DType::float32);
  /// In [low, high).
  Tensor uniform(const Shape& shape, double low = 0, double high = 1, DType dtype = DType::float32);
  /// int64 in [low, high).
  Tensor integers(const Shape& shape, detail::Integer low, detail::Integer high);
  /// 0 to n - 1 in random order, as int64.
  Tensor permutation(detail::Integer n);

  /// The generator's position, as int64 [2] on the CPU, for saving.
  Tensor state() const;
  void load_state(const Tensor& state);

 private:
  friend struct detail::Access;
  detail::RngState state_;
};

}  // namespace tape
