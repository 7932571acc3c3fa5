#include "kernels/cpu/indices.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

// Adds to each offset the coordinates of its index, which address the axes from `axis` on. `Depth` is their
// count, and a constant for the usual ones.
template <class Index, class Depth>
void add_coordinates(const Shape& shape, const Strides& strides, int axis, Depth depth, const View& indices,
                     bool keep, const ResolvedIndices& resolved) {
  parallel_for(resolved.count, indices.size * 2, [&](std::int64_t first, std::int64_t last) {
    // Local copies, which the stores below cannot be taken to change.
    std::array<std::int64_t, max_rank> bounds, steps;
    for (int d = 0; d < depth; ++d) {
      bounds[d] = shape[axis + d];
      steps[d] = strides[axis + d];
    }
    const Index* values = indices.as<Index>();
    std::int64_t* offsets = resolved.offsets.data();
    const bool kept = keep;
    const Depth count = depth;
    for (std::int64_t i = first; i < last; ++i) {
      std::int64_t offset = kept ? offsets[i] : 0;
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

}  // namespace

ResolvedIndices::ResolvedIndices(const Shape& shape, const Strides& strides, const View& indices,
                                 Indexing indexing)
    : count(indexing.kind == Indexing::Kind::coordinates
                ? extent_product(indices.shape, 0, indices.rank() - 1)
                : indices.size),
      offsets(count) {
  const int depth = indexing.kind == Indexing::Kind::coordinates ? static_cast<int>(indices.shape[-1]) : 1;
  const bool by_element = indexing.kind == Indexing::Kind::elements;
  first_axis = by_element ? 0 : indexing.axis;
  last_axis = by_element ? rank_of(shape) : first_axis + depth;
  if (by_element) {
    Strides others = strides;
    others[indexing.axis] = 0;
    list_offsets(indices.shape, others, 0, indices.rank(), offsets.data());
  }
  const DenseInput dense(indices);
  const auto add = [&](auto coordinates) {
    if (indices.dtype == DType::int32)
      return add_coordinates<std::int32_t>(shape, strides, indexing.axis, coordinates, *dense, by_element,
                                           *this);
    add_coordinates<std::int64_t>(shape, strides, indexing.axis, coordinates, *dense, by_element, *this);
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
