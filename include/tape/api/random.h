#pragma once

#include <cstdint>

#include "tape/api/operand.h"

namespace tape {

/// A counter-based generator (Philox 4x32-10). Copies continue independently from the same point, and the
/// numbers do not depend on the count of threads.
class Rng {
 public:
  explicit Rng(std::uint64_t seed);
  Rng(const Rng& other);
  Rng& operator=(const Rng& other);
  ~Rng() = default;

  /// An independent generator. This one moves on, as after any draw.
  Rng split();
  Tensor normal(const Shape& shape, DType dtype = DType::float32);
  /// In [low, high).
  Tensor uniform(const Shape& shape, double low = 0, double high = 1, DType dtype = DType::float32);
  /// int64 in [low, high).
  Tensor integers(const Shape& shape, detail::Integer low, detail::Integer high);
  /// 0 to n - 1 in random order, as int64.
  Tensor permutation(detail::Integer n);
  /// Booleans, each true with its `probability`: a number, or floats that broadcast to the shape.
  Tensor bernoulli(const Shape& shape, Operand probability);
  /// One int64 class for each row of [..., classes], drawn from softmax(logits).
  Tensor categorical(Operand logits);
  /// `count` for each row, with replacement, as [..., count].
  Tensor categorical(Operand logits, detail::Integer count);

  /// The generator's position, as int64 [2] on the CPU, for saving.
  Tensor state() const;
  void load_state(const Tensor& state);

 private:
  friend struct detail::Access;
  Rng(const Tensor& position, const detail::Access& key);

  Variable position_;
};

}  // namespace tape
