#pragma once

#include <cstdint>

#include "tape/api/random.h"

namespace tape {

/// One pass over tensors that have a row for each example: `for (const Tensors& batch : Batches(...))`.
/// A batch holds the same rows of each tensor. Every row comes once, so the last batch may be smaller.
class Batches {
 public:
  /// In order.
  Batches(Tensors tensors, detail::Integer batch_size, detail::Location where = detail::Location::here());
  /// Shuffled, by one draw from `rng`.
  Batches(Tensors tensors, detail::Integer batch_size, Rng& rng,
          detail::Location where = detail::Location::here());

  /// The count of batches.
  std::int64_t size() const;
  /// From 0 to size() - 1.
  Tensors operator[](detail::Integer index) const;

  /// For range-for.
  struct Iterator {
    Tensors operator*() const { return (*batches)[index]; }
    Iterator& operator++() {
      ++index;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

    const Batches* batches;
    std::int64_t index;
  };
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size()}; }

 private:
  Tensors tensors_;
  std::int64_t batch_size_;
  Tensor order_;  // undefined, unless shuffled
};

}  // namespace tape
