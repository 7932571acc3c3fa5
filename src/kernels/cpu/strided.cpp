#include "kernels/cpu/strided.h"
#include "tape/core/thresholds.h"

#include <algorithm>
#include <cstdlib>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace tape::detail::cpu {

// Only whole cache lines are streamed: a partial one would go to memory in pieces.
void stream_bytes(const std::byte* from, std::byte* to, std::int64_t bytes) {
  std::int64_t done = 0;
#ifdef __SSE2__
  constexpr std::int64_t line = block_alignment;
  done = std::min(bytes, static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(to) % line));
  if (done > 0) copy_bytes(from, to, done);
  for (; done + line <= bytes; done += line) {
    const auto* source = reinterpret_cast<const __m128i*>(from + done);
    for (int i = 0; i < 4; ++i)
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + done) + i, _mm_loadu_si128(source + i));
  }
#endif
  if (done < bytes) copy_bytes(from + done, to + done, bytes - done);
}

bool Stores::streams(const View& out) { return out.bytes() >= thresholds.least_streamed_bytes; }

Stores::~Stores() {
#ifdef __SSE2__
  if (streamed_) _mm_sfence();
#endif
}

void copy_block(Block from, Block to, std::int64_t rows, std::int64_t columns, std::int64_t element_bytes,
                const Stores& stores) {
  if (columns > 1 && (from.column_step != element_bytes || to.column_step != element_bytes))
    return simd().move_block(from, to, rows, columns, element_bytes);
  visit_size(element_bytes, [&]<class Bits>() {
    constexpr std::int64_t size = sizeof(Bits);
    const auto each_row = [&](auto body) {
      // Local copies, which the stores of bytes cannot be taken to change.
      const Block source = from;
      const Block target = to;
      const std::int64_t height = rows;
      const auto copy_row = [&](std::int64_t row) {
        body(source.data + row * source.row_step, target.data + row * target.row_step);
      };
      std::int64_t row = 0;
      // Short rows take so many instructions per cache line that the processor cannot see far ahead.
      constexpr std::int64_t short_row = 32;
      constexpr std::int64_t lookahead = 2048;
      for (; std::max(source.row_step, target.row_step) <= short_row && row + 4 <= height; row += 4) {
        __builtin_prefetch(source.data + row * source.row_step + lookahead);
        __builtin_prefetch(target.data + row * target.row_step + lookahead, 1);
        for (int i = 0; i < 4; ++i) copy_row(row + i);
      }
      for (; row < height; ++row) copy_row(row);
    };
    const std::int64_t count = columns;
    if (count == 1) {
      each_row([](const std::byte* source, std::byte* target) { std::memcpy(target, source, size); });
    } else if (stores.streamed() && count * size >= thresholds.least_streamed_row_bytes) {
      each_row(
          [=](const std::byte* source, std::byte* target) { stream_bytes(source, target, count * size); });
    } else {
      with_copier(count * size, each_row);
    }
  });
}

Tiling::Tiling(const View& out, Views inputs, std::int64_t tile_elements) {
  const std::size_t operands = inputs.size() + 1;
  const auto operand = [&](std::size_t i) -> const View& { return i == 0 ? out : *inputs[i - 1]; };
  for (std::size_t i = 0; i < operands; ++i) origins_[i] = operand(i).data;

  for (int from_end = 1; from_end <= out.rank(); ++from_end) {
    Axis axis{out.shape[-from_end], 1, {}};
    if (axis.extent == 1) continue;
    bool merges = rank_ > 0;
    for (std::size_t i = 0; i < operands; ++i) {
      const View& view = operand(i);
      const int own = view.rank() - from_end;
      if (own >= 0 && view.shape[own] != 1) axis.steps[i] = view.strides[own] * size_of(view.dtype);
      merges = merges && axis.steps[i] == axes_[rank_ - 1].steps[i] * axes_[rank_ - 1].extent;
    }
    if (merges) {
      axes_[rank_ - 1].extent *= axis.extent;
    } else {
      axes_[rank_++] = axis;
    }
  }
  while (rank_ < 2) axes_[rank_++] = {1, 1, {}};

  // A batch of tiny matrices would make as many tiny tiles, so its rows are taken across the batch.
  if (axes_[0].extent * axes_[1].extent <= thresholds.most_cramped_tile_elements) {
    for (std::size_t i = 2; i < rank_; ++i) {
      if (axes_[i].extent > 2 * axes_[row_axis_].extent) row_axis_ = i;
    }
  }
  // An operand that is contiguous along another axis would use one element of each cache line.
  for (std::size_t i = 0; i < operands && row_axis_ == 1; ++i) {
    const std::int64_t element = size_of(operand(i).dtype);
    for (std::size_t axis = 2; axis < rank_ && std::abs(axes_[0].steps[i]) > element; ++axis) {
      if (axes_[axis].steps[i] == element && axes_[axis].extent >= thresholds.shortest_vector_slice)
        row_axis_ = axis;
    }
  }
  Axis& rows = axes_[row_axis_];

  // An operand that is transposed gets square tiles, so that each cache line is fetched once.
  std::int64_t widest = tile_elements;
  for (std::size_t i = 0; i < operands; ++i) {
    if (rows.steps[i] != 0 && std::abs(rows.steps[i]) < std::abs(axes_[0].steps[i]))
      widest =
          std::min(std::max(thresholds.transposed_tile_side, tile_elements / rows.extent), tile_elements);
  }
  axes_[0].tile = std::min(axes_[0].extent, widest);
  rows.tile = out.size <= tile_elements ? rows.extent : tile_elements / axes_[0].tile;
  for (std::size_t i = 0; i < rank_; ++i) {
    if (axes_[i].extent > axes_[i].tile) tile_count_ *= divide_up(axes_[i].extent, axes_[i].tile);
  }
}

void Tiling::seek(std::int64_t tile, Position& position) const {
  for (std::size_t i = 0; tile > 0; ++i) {
    const std::int64_t tiles = divide_up(axes_[i].extent, axes_[i].tile);
    position[i] = tile % tiles * axes_[i].tile;
    tile /= tiles;
  }
}

void Tiling::advance(Position& position) const {
  for (std::size_t i = 0; i < rank_; ++i) {
    position[i] += axes_[i].tile;
    if (position[i] < axes_[i].extent) return;
    position[i] = 0;
  }
}

Tiling::Tile Tiling::tile_at(const Position& position) const {
  Tile tile;
  tile.columns = std::min(axes_[0].tile, axes_[0].extent - position[0]);
  tile.rows = std::min(axes_[row_axis_].tile, axes_[row_axis_].extent - position[row_axis_]);
  for (std::size_t operand = 0; operand < most_operands; ++operand) {
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < rank_; ++i) offset += position[i] * axes_[i].steps[operand];
    tile.blocks[operand] = {origins_[operand] + offset, axes_[row_axis_].steps[operand],
                            axes_[0].steps[operand]};
  }
  return tile;
}

void list_offsets(const Shape& shape, const Strides& strides, int first, int last, std::int64_t* offsets) {
  if (extent_product(shape, first, last) == 0) return;
  offsets[0] = 0;
  std::int64_t listed = 1;
  for (int axis = last; axis-- > first; listed *= shape[axis]) {
    for (std::int64_t i = 1; i < shape[axis]; ++i) {
      const std::int64_t shift = i * strides[axis];
      for (std::int64_t j = 0; j < listed; ++j) offsets[i * listed + j] = offsets[j] + shift;
    }
  }
}

}  // namespace tape::detail::cpu
