// Walking strided views, as matrices of bytes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/simd.h"
#include "tape/core/dense_input.h"

namespace tape::detail::cpu {

// How one thread writes its share of an output. One that is too large to stay in the caches is streamed past
// them, which saves reading each line before it is overwritten.
class Stores : Pinned {
 public:
  static bool streams(const View& out);

  Stores() = default;
  explicit Stores(bool streamed) : streamed_(streamed) {}
  ~Stores();  // makes the streamed stores visible to other threads
  bool streamed() const { return streamed_; }

 private:
  bool streamed_ = false;
};

// Only while a Stores that streams is alive.
void stream_bytes(const std::byte* from, std::byte* to, std::int64_t bytes);

void copy_block(Block from, Block to, std::int64_t rows, std::int64_t columns, std::int64_t element_bytes,
                const Stores& stores = {});

// Calls body(copy), where copy(from, to) is memcpy of `bytes`, without the call for a few bytes. A loop
// inside the body pays for the choice only once.
template <class Body>
void with_copier(std::int64_t bytes, const Body& body) {
  const auto both_ends = [&]<std::int64_t width>() {
    body([last = bytes - width](const std::byte* from, std::byte* to) {
      std::memcpy(to, from, width);
      std::memcpy(to + last, from + last, width);
    });
  };
  if (bytes > 64 || bytes < 4) {
    body([bytes](const std::byte* from, std::byte* to) { std::memcpy(to, from, bytes); });
  } else if (bytes > 32) {
    both_ends.template operator()<32>();
  } else if (bytes > 16) {
    both_ends.template operator()<16>();
  } else if (bytes > 8) {
    both_ends.template operator()<8>();
  } else {
    both_ends.template operator()<4>();
  }
}

inline void copy_bytes(const std::byte* from, std::byte* to, std::int64_t bytes) {
  with_copier(bytes, [=](auto copy) { copy(from, to); });
}

// Starts to load a slice that is needed soon. The processor follows a long one by itself.
template <class T>
void prefetch_slice(const T* slice, std::int64_t count) {
  constexpr std::int64_t line = block_alignment / sizeof(T);
  for (std::int64_t i = 0; i < std::min(count, 4 * line); i += line) __builtin_prefetch(slice + i);
  __asm__ volatile("");  // or GCC drops the call, as one without an effect
}

// Calls body(i) for each i below `count`, and prefetch(i) several steps before it.
template <class Prefetch, class Body>
void for_each_prefetched(std::int64_t count, const Prefetch& prefetch, const Body& body) {
  constexpr std::int64_t lookahead = 8;
  for (std::int64_t i = 0; i < std::min(count, lookahead); ++i) prefetch(i);
  for (std::int64_t i = 0; i < count; ++i) {
    if (i + lookahead < count) prefetch(i + lookahead);
    body(i);
  }
}

// Cuts an output, and inputs that broadcast to it, into tiles over two axes, usually their last. Axes that
// every operand walks as one are merged first. The output is operand 0, and must not be empty.
class Tiling {
 public:
  static constexpr std::size_t most_operands = 4;

  struct Tile {
    std::array<Block, most_operands> blocks;
    std::int64_t rows, columns;
  };

  Tiling(const View& out, Views inputs, std::int64_t tile_elements);

  std::int64_t tile_count() const { return tile_count_; }

  template <class Body>
  void for_tiles(std::int64_t first, std::int64_t last, Body body) const {
    Position position{};
    seek(first, position);
    for (; first < last; ++first, advance(position)) body(tile_at(position));
  }

 private:
  // Innermost first: axis 0 is the columns.
  struct Axis {
    std::int64_t extent, tile;
    std::array<std::int64_t, most_operands> steps;
  };
  using Position = std::array<std::int64_t, max_rank>;

  void seek(std::int64_t tile, Position& position) const;
  void advance(Position& position) const;
  Tile tile_at(const Position& position) const;

  std::array<std::byte*, most_operands> origins_{};
  std::array<Axis, max_rank> axes_;
  std::size_t rank_ = 0;
  std::size_t row_axis_ = 1;
  std::int64_t tile_count_ = 1;
};

// Writes, in row-major order, the offset in elements of every position on axes [first, last).
void list_offsets(const Shape& shape, const Strides& strides, int first, int last, std::int64_t* offsets);

}  // namespace tape::detail::cpu
