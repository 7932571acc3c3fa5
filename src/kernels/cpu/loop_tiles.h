// The order in which a LoopNest is walked: tiles over two of its axes, grouped into tasks for the threads.
#pragma once

#include <vector>

#include "tape/core/fusion.h"

namespace tape::detail::cpu {

// The operands are the loads, and then the stores. A task is one tile of the kept axes, and a chunk of the
// tiles of the reduced ones. So the order of every sum follows from the shapes alone.
class LoopTiles {
 public:
  struct Axis {
    std::int64_t extent = 1, tile = 1;
    bool reduced = false;
    int last_of_nest = 0;                  // the last of the nest's axes that it is made of
    std::int64_t total_step = 0;           // in elements of a total
    SmallVector<std::int64_t, 8> steps{};  // of each operand, in bytes
    std::int64_t tiles() const { return divide_up(extent, tile); }
  };
  using Position = std::array<std::int64_t, max_rank + 2>;

  // Where rows have gaps between them, a tile has only one of those from `shortest_lone_row` elements up.
  LoopTiles(const LoopNest& nest, std::int64_t tile_elements, std::int64_t shortest_lone_row);

  const Axis& columns() const { return axes_[column_]; }
  const Axis& rows() const { return axes_[row_]; }
  // Whether each tile of the operand is one contiguous run.
  bool is_flat(std::size_t operand, std::int64_t element_bytes) const;
  // Whether a chain can walk the operand's tile by rows.
  bool has_chain_rows(std::size_t operand, std::int64_t element_bytes) const;
  // Whether one tile after another can show the same elements.
  bool repeats(std::size_t operand) const;
  bool is_uniform(std::size_t operand) const {
    return columns().steps[operand] == 0 && (rows().tile == 1 || rows().steps[operand] == 0);
  }

  std::int64_t chunks() const { return chunks_; }
  std::int64_t task_count() const { return kept_tiles_ * chunks_; }
  std::int64_t first_tile_of(std::int64_t task) const {
    return task / chunks_ * reduced_tiles_ + task % chunks_ * chunk_tiles_;
  }
  std::int64_t tiles_in_chunk(std::int64_t chunk) const {
    return std::min(chunk_tiles_, reduced_tiles_ - chunk * chunk_tiles_);
  }

  void seek(std::int64_t tile, Position& position) const;
  // Moves on to the next tile, and gives how far each operand moves. After the last, that is nowhere.
  const std::int64_t* advance(Position& position) const {
    std::size_t i = 0;
    for (; i < axes_.size() && (position[i] += axes_[i].tile) >= axes_[i].extent; ++i) position[i] = 0;
    return jumps_.data() + i * operand_count_;
  }
  std::int64_t columns_at(const Position& position) const {
    return std::min(columns().tile, columns().extent - position[column_]);
  }
  std::int64_t rows_at(const Position& position) const {
    return std::min(rows().tile, rows().extent - position[row_]);
  }
  std::int64_t offset_at(const Position& position, std::size_t operand) const {
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < axes_.size(); ++i) offset += position[i] * axes_[i].steps[operand];
    return offset;
  }
  std::int64_t total_offset_at(const Position& position) const;

 private:
  void list_axes(const LoopNest& nest, const std::vector<const View*>& operands);
  std::size_t long_axis(const std::vector<const View*>& operands) const;
  void choose_tile(const std::vector<const View*>& operands, std::int64_t tile_elements,
                   std::int64_t shortest_lone_row);

  std::vector<Axis> axes_;  // the fastest first
  std::size_t operand_count_;
  std::vector<std::int64_t> jumps_;  // for each axis that moves on while the faster ones start again
  std::size_t column_ = 0, row_ = 1;
  std::int64_t kept_tiles_ = 1, reduced_tiles_ = 1, chunk_tiles_ = 1, chunks_ = 1;
};

}  // namespace tape::detail::cpu
