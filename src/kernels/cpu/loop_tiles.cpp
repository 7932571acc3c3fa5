#include "kernels/cpu/loop_tiles.h"

#include <algorithm>
#include <numeric>

#include "kernels/cpu/threaded_code.h"
#include "tape/core/thresholds.h"

namespace tape::detail::cpu {

LoopTiles::LoopTiles(const LoopNest& nest, std::int64_t tile_elements, std::int64_t shortest_lone_row)
    : operand_count_(nest.loads.size() + nest.stores.size()) {
  std::vector<const View*> operands;
  operands.reserve(operand_count_);
  for (const BufferView& load : nest.loads) operands.push_back(&load.view);
  for (const LoopNest::Store& store : nest.stores) operands.push_back(&store.to.view);
  list_axes(nest, operands);
  choose_tile(operands, tile_elements, shortest_lone_row);

  std::vector<std::size_t> order(axes_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) {
    return std::pair(!axes_[i].reduced, i == column_ ? 0 : i == row_ ? 1 : 2);
  });
  std::vector<Axis> walked;
  walked.reserve(order.size());
  for (const std::size_t i : order) walked.push_back(std::move(axes_[i]));
  axes_ = std::move(walked);
  column_ = std::ranges::find(order, column_) - order.begin();
  row_ = std::ranges::find(order, row_) - order.begin();

  jumps_.resize((axes_.size() + 1) * operand_count_);
  for (std::size_t j = 0; j < operand_count_; ++j) {
    std::int64_t travelled = 0;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      const std::int64_t step = axes_[i].tile * axes_[i].steps[j];
      jumps_[i * operand_count_ + j] = step - travelled;
      travelled += (axes_[i].tiles() - 1) * step;
    }
  }

  std::int64_t terms_in_tile = 1;
  for (const Axis& axis : axes_) {
    (axis.reduced ? reduced_tiles_ : kept_tiles_) *= axis.tiles();
    if (axis.reduced) terms_in_tile *= axis.tile;
  }
  chunk_tiles_ = std::max(divide_up(thresholds.fused_reduced_rows, 4),
                          divide_up(thresholds.fused_reduced_rows, terms_in_tile));
  chunks_ = divide_up(reduced_tiles_, chunk_tiles_);
}

// From the last axis on. Those that every operand walks as one are merged.
void LoopTiles::list_axes(const LoopNest& nest, const std::vector<const View*>& operands) {
  std::int64_t total_step = 1;
  for (int i = rank_of(nest.shape); i-- > 0;) {
    if (nest.shape[i] == 1) continue;
    Axis axis{.extent = nest.shape[i], .reduced = nest.reduced.contains(i), .last_of_nest = i};
    if (!axis.reduced) axis.total_step = std::exchange(total_step, total_step * axis.extent);
    bool merges = !axes_.empty() && axes_.back().reduced == axis.reduced;
    for (std::size_t j = 0; j < operands.size(); ++j) {
      axis.steps.push_back(operands[j]->strides[i] * size_of(operands[j]->dtype));
      merges = merges && axis.steps[j] == axes_.back().steps[j] * axes_.back().extent;
    }
    if (merges) {
      axes_.back().extent *= axis.extent;
    } else {
      axes_.push_back(std::move(axis));
    }
  }
  while (axes_.size() < 2) axes_.push_back({.steps = SmallVector<std::int64_t, 8>(operands.size(), 0)});
}

// The long axis on which most operands are contiguous or constant, or else the first.
std::size_t LoopTiles::long_axis(const std::vector<const View*>& operands) const {
  std::size_t best = 0;
  int most = 0;
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    int score = 1;
    for (std::size_t j = 0; j < operands.size(); ++j)
      score += axes_[i].steps[j] == size_of(operands[j]->dtype) ? 2 : axes_[i].steps[j] == 0 ? 1 : 0;
    if (axes_[i].extent < thresholds.shortest_unpacked_row || score <= most) continue;
    best = i;
    most = score;
  }
  return best;
}

void LoopTiles::choose_tile(const std::vector<const View*>& operands, std::int64_t tile_elements,
                            std::int64_t shortest_lone_row) {
  // The columns run along the axis on which most operands are contiguous.
  std::vector<int> votes(axes_.size());
  for (std::size_t j = 0; j < operands.size(); ++j) {
    const bool whole =
        std::ranges::none_of(axes_, [&](const Axis& axis) { return axis.extent > 1 && axis.steps[j] == 0; });
    for (std::size_t i = 0; whole && i < axes_.size(); ++i)
      votes[i] += axes_[i].steps[j] == size_of(operands[j]->dtype) ? 1 : 0;
  }
  column_ = std::ranges::max_element(votes) - votes.begin();
  // Where all are broadcast, as in the differences of all pairs of points, a short axis has no claim.
  if (votes[column_] == 0 && axes_[0].extent < thresholds.shortest_vector_slice)
    column_ = long_axis(operands);
  votes[column_] = -1;
  row_ = std::ranges::max_element(votes) - votes.begin();
  const bool transposes = votes[row_] > 0;
  // Two short axes would make a tile that is all overhead.
  if (axes_[column_].extent * axes_[row_].extent < tile_elements / 8) {
    for (std::size_t i = 0; i < axes_.size(); ++i)
      row_ = i != column_ && axes_[i].extent > axes_[row_].extent ? i : row_;
  }

  Axis& across = axes_[column_];
  Axis& down = axes_[row_];
  // An operand that is transposed gets square tiles, so that each cache line is fetched once.
  const std::int64_t widest =
      transposes ? std::max(thresholds.transposed_tile_side, tile_elements / down.extent) : tile_elements;
  across.tile = std::min({across.extent, widest, tile_elements});
  down.tile = std::min(down.extent, tile_elements / across.tile);
  // Rows with gaps between them are read where they lie: long ones singly, and others in a chain's blocks.
  for (std::size_t j = 0; j < operands.size() && !transposes; ++j) {
    const std::int64_t bytes = size_of(operands[j]->dtype);
    if (down.steps[j] == 0 || across.steps[j] == 0 || is_flat(j, bytes)) continue;
    if (across.tile >= shortest_lone_row) {
      down.tile = 1;
    } else if (across.tile == across.extent && across.extent * bytes >= longest_chain_row) {
      down.tile = std::min(down.extent, divide_up(down.tile, rows_in_chain_block) * rows_in_chain_block);
    }
  }
}

bool LoopTiles::has_chain_rows(std::size_t operand, std::int64_t element_bytes) const {
  return columns().steps[operand] == element_bytes && columns().tile == columns().extent &&
         columns().extent * element_bytes >= longest_chain_row && rows().tile >= rows_in_chain_block;
}

bool LoopTiles::is_flat(std::size_t operand, std::int64_t element_bytes) const {
  const bool whole_rows =
      columns().tile == columns().extent && rows().steps[operand] == columns().extent * element_bytes;
  return (columns().steps[operand] == element_bytes || columns().tile == 1) &&
         (rows().tile == 1 || whole_rows);
}

bool LoopTiles::repeats(std::size_t operand) const {
  const auto moving = std::ranges::find_if(axes_, [](const Axis& axis) { return axis.tiles() > 1; });
  return moving != axes_.end() && moving->steps[operand] == 0;
}

void LoopTiles::seek(std::int64_t tile, Position& position) const {
  position = {};
  for (std::size_t i = 0; tile > 0; ++i) {
    position[i] = tile % axes_[i].tiles() * axes_[i].tile;
    tile /= axes_[i].tiles();
  }
}

std::int64_t LoopTiles::total_offset_at(const Position& position) const {
  std::int64_t offset = 0;
  for (std::size_t i = 0; i < axes_.size(); ++i) offset += position[i] * axes_[i].total_step;
  return offset;
}

}  // namespace tape::detail::cpu
