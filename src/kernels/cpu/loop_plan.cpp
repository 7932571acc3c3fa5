#include "kernels/cpu/loop_plan.h"

#include <algorithm>

#include "kernels/common/element_ops.h"
#include "tape/core/allocator.h"
#include "tape/core/thresholds.h"

namespace tape::detail::cpu {
namespace {

std::int64_t widest_element(const LoopNest& nest) {
  std::int64_t bytes = 4;
  for (const LoopNest::Value& value : nest.values) bytes = std::max(bytes, size_of(value.dtype));
  return bytes;
}

std::int64_t in_whole_lines(std::int64_t bytes) {
  return divide_up(bytes, block_alignment) * std::int64_t{block_alignment};
}

// A nest of few values has room in the cache for larger tiles.
std::int64_t tile_elements_for(const LoopNest& nest) {
  const std::int64_t growth = nest.values.size() <= 4 ? 4 : nest.values.size() <= 10 ? 2 : 1;
  return growth * thresholds.fused_tile_bytes / widest_element(nest);
}

LoopTiles usual_tiles(const LoopNest& nest) {
  return {nest, tile_elements_for(nest), thresholds.shortest_fused_row};
}

std::int64_t work_of(const LoopNest& nest) {
  // In thirds of an element copied, which is what a light op costs when it has a pass of its own.
  std::size_t cost = nest.loads.size() + nest.stores.size() + 2 * nest.totals.size();
  for (const LoopNest::Value& value : nest.values) {
    if (value.kind == LoopNest::Value::Kind::map)
      cost += traits_of(value.element).cost == ElementTraits::Cost::heavy ? 10 : 1;
  }
  return static_cast<std::int64_t>(
      std::min(static_cast<double>(element_count(nest.shape)) * static_cast<double>(cost) / 3, 0x1p62));
}

// Gives those loads the strides of their copies.
std::vector<StagedLoad> stage_loads(LoopNest& nest, std::int64_t& bytes) {
  constexpr std::int64_t least_repeats = 16;
  const LoopTiles tiles = usual_tiles(nest);
  std::vector<StagedLoad> staged;
  for (std::size_t i = 0; i < nest.loads.size(); ++i) {
    View& load = nest.loads[i].view;
    const std::int64_t step = tiles.columns().steps[i];
    Dims extents = dims_of(load.shape);
    for (int axis = 0; axis < load.rank(); ++axis)
      extents[axis] = load.strides[axis] == 0 ? 1 : extents[axis];
    const View from(load.with(extents), nullptr, load.strides);
    if (step == 0 || step == size_of(load.dtype) || from.size > load.size / least_repeats) continue;
    AxisSet up_to_columns;
    for (int axis = 0; axis <= tiles.columns().last_of_nest; ++axis) up_to_columns.insert(axis);
    const Dims order = moved_to_end(up_to_columns, load.rank());
    const View to = View(from.with(from.permuted(order).shape), nullptr).permuted(inverse_permutation(order));
    staged.push_back({i, from, to, std::exchange(bytes, bytes + in_whole_lines(to.bytes()))});
    load = to.broadcast(load.shape);
  }
  return staged;
}

std::int64_t tile_bytes(const LoopTiles& tiles, std::int64_t element_bytes) {
  return in_whole_lines(tiles.columns().tile * tiles.rows().tile * element_bytes);
}

// Chains that read and write all their operands where they lie need little of the cache. Larger tiles save
// them the work between tiles.
LoopTiles tiles_for(const LoopNest& nest) {
  const std::int64_t elements =
      nest.totals.empty() ? 8 * thresholds.fused_tile_bytes / widest_element(nest) : tile_elements_for(nest);
  const LoopTiles large(nest, elements, 2 * thresholds.shortest_fused_row);
  const TileCode code(nest, large, tile_bytes(large, widest_element(nest)));
  const bool only_chains = std::ranges::none_of(code.actions, [](const TileCode::Action& action) {
    using enum TileCode::Action::Kind;
    return action.kind == pack || action.kind == pack_once || action.kind == loop || action.kind == store;
  });
  return only_chains ? large : usual_tiles(nest);
}

}  // namespace

LoopPlan::LoopPlan(LoopNest nest)
    : staged(stage_loads(nest, staged_bytes)),
      tiles(tiles_for(nest)),
      sum_bytes(nest.totals.empty() ? 0 : tile_bytes(tiles, sizeof(double))),
      code(nest, tiles, tile_bytes(tiles, widest_element(nest))),
      work(work_of(nest)),
      load_count(nest.loads.size()),
      walked_count(load_count + nest.stores.size()) {
  for (const LoopNest::Total& total : nest.totals)
    totals.emplace_back(total, nest.values[total.value].dtype, reduced_count(nest.shape, nest.reduced),
                        tiles);
}

}  // namespace tape::detail::cpu
