#include <algorithm>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/indices.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

// There is an offset for each element, so they are never stored.
void gather_elements(const View& x, const View& indices, int axis, const View& out) {
  const ElementOffsets elements(x.shape, x.strides, indices, axis);
  visit_size(size_of(x.dtype), [&]<class Bits>() {
    parallel_for(out.size, out.size * 2, [&](std::int64_t first, std::int64_t last) {
      elements.for_each(first, last,
                        [from = x.as<Bits>(), to = out.as<Bits>()](std::int64_t i, std::int64_t offset) {
                          to[i] = from[offset];
                        });
    });
  });
}

}  // namespace

// x is read where it lies, however it is strided, so the cost is that of the output.
void CpuBackend::gather(const View& x, const View& indices, Indexing indexing, const View& out) {
  if (indexing.kind == Indexing::Kind::elements) return gather_elements(x, indices, indexing.axis, out);
  const ResolvedIndices resolved(x.shape, x.strides, indices, indexing);
  if (out.size == 0) return;
  const std::int64_t count = resolved.count;
  const std::int64_t outer = extent_product(x.shape, 0, resolved.first_axis);
  const std::int64_t inner = extent_product(x.shape, resolved.last_axis, x.rank());
  const bool contiguous = x.dense || is_dense(dims_from(x.shape, resolved.last_axis),
                                              {x.strides.begin() + resolved.last_axis, x.strides.end()});
  const Scratch<std::int64_t> outer_offsets(outer);
  const Scratch<std::int64_t> inner_offsets(contiguous ? 0 : inner);
  list_offsets(x.shape, x.strides, 0, resolved.first_axis, outer_offsets.data());
  if (!contiguous) list_offsets(x.shape, x.strides, resolved.last_axis, x.rank(), inner_offsets.data());

  visit_size(size_of(x.dtype), [&]<class Bits>() {
    const auto copy_slices = [&](const Bits* from, const std::int64_t* offsets, std::int64_t slices,
                                 Bits* to) {
      if (inner == 1) {
        for (std::int64_t i = 0; i < slices; ++i) to[i] = from[offsets[i]];
        return;
      }
      const auto prefetch = [&](std::int64_t i) {
        prefetch_slice(from + offsets[i], contiguous ? inner : 1);
      };
      for_each_prefetched(slices, prefetch, [&](std::int64_t i) {
        const Bits* slice = from + offsets[i];
        if (contiguous) {
          copy_bytes(reinterpret_cast<const std::byte*>(slice), reinterpret_cast<std::byte*>(to + i * inner),
                     inner * std::int64_t{sizeof(Bits)});
        } else {
          for (std::int64_t j = 0; j < inner; ++j) to[i * inner + j] = slice[inner_offsets[j]];
        }
      });
    };
    parallel_for(outer * count, out.size, [&](std::int64_t first, std::int64_t last) {
      while (first < last) {
        const std::int64_t index = first % count;
        const std::int64_t slices = std::min(count - index, last - first);
        copy_slices(x.as<Bits>() + outer_offsets[first / count], &resolved.offsets[index], slices,
                    out.as<Bits>() + first * inner);
        first += slices;
      }
    });
  });
}

}  // namespace tape::detail::cpu
