#pragma once

#include <tape/tape.h>

#include <cstdint>
#include <utility>
#include <vector>

namespace gpt2 {

// One attention layer's keys and values for the positions so far, as [batch, heads, capacity, features].
class LayerCache {
 public:
  LayerCache(const tape::Shape& shape, tape::DType dtype)
      : keys_(tape::zeros(shape, dtype)), values_(tape::zeros(shape, dtype)) {}

  std::int64_t length() const { return length_; }
  std::int64_t capacity() const { return keys_.dim(2); }

  // Appends the new positions, and lets their queries attend to all that came before.
  tape::Tensor attend(const tape::Tensor& queries, const tape::Tensor& keys, const tape::Tensor& values) {
    using namespace tape::indexing;
    const std::int64_t start = length_, stop = start + queries.dim(2);
    // Nothing else holds the two buffers, so these writes are in place.
    keys_ = std::move(keys_).at(ellipsis, Range(start, stop), Range()).set(keys);
    values_ = std::move(values_).at(ellipsis, Range(start, stop), Range()).set(values);
    length_ = stop;
    // The unwritten positions are hidden, and attention skips them. A short slice would be a copy.
    return tape::attention(queries, keys_, values_, {.causal = true, .causal_offset = start});
  }

 private:
  tape::Tensor keys_, values_;
  std::int64_t length_ = 0;
};

// One for each block.
using KvCache = std::vector<LayerCache>;

}  // namespace gpt2
