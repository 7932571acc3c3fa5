#include "kernels/cpu/indices.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

// Makes each offset from the coordinates of its index, which address the axes from `axis` on. `Depth` is
// their count, and a constant for the usual ones.
template <class Index, class Depth>
void join_coordinates(const Shape& shape, const Strides& strides, int axis, Depth depth, const View& indices,
                      const ResolvedIndices& resolved) {
  parallel_for(resolved.count, indices.size * 2, [&](std::int64_t first, std::int64_t last) {
    // Local copies, which the stores below cannot be taken to change.
    std::array<std::int64_t, max_rank> bounds, steps;
    for (int d = 0; d < depth; ++d) {
      bounds[d] = shape[axis + d];
      steps[d] = strides[axis + d];
    }
    const Index* values = indices.as<Index>();
    std::int64_t* offsets = resolved.offsets.data();
    const Depth count = depth;
    for (std::int64_t i = first; i < last; ++i) {
      std::int64_t offset = 0;
      for (int d = 0; d < count; ++d) {
        const std::int64_t value = values[i * count + d];
        if (static_cast<std::uint64_t>(value) >= static_cast<std::uint64_t>(bounds[d]))
          fail_index(indices.shape, i * count + d, value, bounds[d]);
        offset += value * steps[d];
      }
      offsets[i] = offset;
    }
  });
}

int last_long_axis(const Shape& shape) {
  int axis = rank_of(shape) - 1;
  while (axis > 0 && shape[axis] == 1) --axis;
  return axis;
}

}  // namespace

ElementOffsets::ElementOffsets(const Shape& shape, const Strides& strides, const View& indices, int axis)
    : count(indices.size),
      groups(extent_product(indices.shape, 0, axis)),
      indices_(indices),
      bound_(shape[axis]),
      index_step_(strides[axis]),
      line_axis_(last_long_axis(indices.shape)),
      line_step_(line_axis_ == axis ? 0 : strides[line_axis_]),
      line_offsets_(indices.size == 0 ? 0 : extent_product(indices.shape, 0, line_axis_)) {
  Strides others = strides;
  others[axis] = 0;
  if (indices.size > 0) list_offsets(indices.shape, others, 0, line_axis_, line_offsets_.data());
}

ResolvedIndices::ResolvedIndices(const Shape& shape, const Strides& strides, const View& indices,
                                 Indexing indexing)
    : count(indexing.kind == Indexing::Kind::coordinates
                ? extent_product(indices.shape, 0, indices.rank() - 1)
                : indices.size),
      offsets(count) {
  if (indexing.kind == Indexing::Kind::elements) {
    last_axis = rank_of(shape);
    const ElementOffsets elements(shape, strides, indices, indexing.axis);
    parallel_for(count, count * 2, [&](std::int64_t first, std::int64_t last) {
      elements.for_each(first, last,
                        [to = offsets.data()](std::int64_t i, std::int64_t offset) { to[i] = offset; });
    });
    return;
  }
  const int depth = indexing.kind == Indexing::Kind::coordinates ? static_cast<int>(indices.shape[-1]) : 1;
  first_axis = indexing.axis;
  last_axis = first_axis + depth;
  const DenseInput dense(indices);
  const auto add = [&](auto coordinates) {
    if (indices.dtype == DType::int32)
      return join_coordinates<std::int32_t>(shape, strides, indexing.axis, coordinates, *dense, *this);
    join_coordinates<std::int64_t>(shape, strides, indexing.axis, coordinates, *dense, *this);
  };
  if (depth == 1) {
    add(std::integral_constant<int, 1>());
  } else if (depth == 2) {
    add(std::integral_constant<int, 2>());
  } else {
    add(depth);
  }
}

// A hash table the size of the indices, so that the cost never depends on the tensor that they address.
void ResolvedIndices::find_last_duplicates(std::int64_t* last) const {
  const int bits = std::bit_width(static_cast<std::uint64_t>(count)) + 1;
  const std::int64_t capacity = std::int64_t{1} << bits;
  const Scratch<std::int64_t> positions(capacity);
  std::fill_n(positions.data(), capacity, -1);
  for (std::int64_t i = count; i-- > 0;) {
    const std::int64_t offset = offsets[i];
    auto slot =
        static_cast<std::int64_t>((static_cast<std::uint64_t>(offset) * 0x9E3779B97F4A7C15) >> (64 - bits));
    while (positions[slot] >= 0 && offsets[positions[slot]] != offset) slot = (slot + 1) & (capacity - 1);
    if (positions[slot] < 0) positions[slot] = i;
    last[i] = positions[slot];
  }
}

void CpuBackend::last_duplicates(const Shape& shape, const View& indices, Indexing indexing,
                                 const View& out) {
  ResolvedIndices(shape, dense_strides(shape), indices, indexing)
      .find_last_duplicates(out.as<std::int64_t>());
}

}  // namespace tape::detail::cpu
