// ScatterNd and TensorScatter. Each thread owns a range of the output and applies, in index order, the
// updates that fall in it. So there are no atomics, and the bits are those of the plain loop.
#include <algorithm>

#include "kernels/common/element_ops.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/indices.h"
#include "kernels/cpu/long_segments.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

struct ScatterPlan {
  const ResolvedIndices& indices;
  const View& updates;
  const View& out;
  std::int64_t outer, inner;
};

// Calls combine(slice of out, slice of updates) for every update.
template <class T, class CombineSlice>
void for_each_update(const ScatterPlan& plan, CombineSlice combine) {
  const std::int64_t count = plan.indices.count;
  const std::int64_t* offsets = plan.indices.offsets.data();
  const std::int64_t inner = plan.inner;
  const std::int64_t span = plan.out.size / plan.outer;
  if (plan.outer > 1 || plan.updates.size < thresholds.least_parallel_work ||
      (inner == 1 && available_threads() == 1)) {
    return parallel_for(plan.outer, plan.updates.size, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t o = first; o < last; ++o) {
        T* out = plan.out.as<T>() + o * span;
        const T* updates = plan.updates.as<T>() + o * count * inner;
        if (inner == 1) {
          for (std::int64_t i = 0; i < count; ++i) combine(out + offsets[i], updates + i);
          continue;
        }
        const auto prefetch = [&](std::int64_t i) { prefetch_slice(out + offsets[i], inner); };
        for_each_prefetched(count, prefetch,
                            [&](std::int64_t i) { combine(out + offsets[i], updates + i * inner); });
      }
    });
  }
  parallel_for(span, plan.updates.size, [&, offsets, count, inner](std::int64_t low, std::int64_t high) {
    const std::int64_t batch = thresholds.scatter_batch;
    T* out = plan.out.as<T>();
    const T* updates = plan.updates.as<T>();
    std::array<std::int64_t, usual_thresholds.scatter_batch> own;
    for (std::int64_t first = 0; first < count; first += batch) {
      // Listing without a branch avoids a misprediction for every other update.
      std::int64_t listed = 0;
      for (std::int64_t i = first; i < std::min(first + batch, count); ++i) {
        own[listed] = i;
        listed +=
            static_cast<std::uint64_t>(offsets[i] - low) < static_cast<std::uint64_t>(high - low) ? 1 : 0;
      }
      if (inner == 1) {
        for (std::int64_t i = 0; i < listed; ++i) combine(out + offsets[own[i]], updates + own[i]);
        continue;
      }
      const auto prefetch = [&](std::int64_t i) {
        prefetch_slice(out + offsets[own[i]], inner);
        prefetch_slice(updates + own[i] * inner, inner);
      };
      for_each_prefetched(listed, prefetch,
                          [&](std::int64_t i) { combine(out + offsets[own[i]], updates + own[i] * inner); });
    }
  });
}

template <ElementOp op>
void combine_updates(const ScatterPlan& plan) {
  const std::int64_t inner = plan.inner;
  const ElementLoop loop =
      inner >= thresholds.shortest_vector_slice ? host_element_loop(op, plan.out.dtype) : nullptr;
  if (loop != nullptr) {
    return visit_size(size_of(plan.out.dtype), [&]<class Bits>() {
      for_each_update<Bits>(plan, [=](Bits* out, const Bits* update) {
        loop(std::array<const void*, 2>{out, update}.data(), out, inner);
      });
    });
  }
  visit_dtype(plan.out.dtype, [&]<class Stored>() {
    using T = std::conditional_t<std::same_as<Stored, bool>, std::uint8_t, Stored>;
    for_each_update<T>(plan, [=](T* out, const T* update) {
      out[0] = combine_elements<op>(out[0], update[0]);
      for (std::int64_t j = 1; j < inner; ++j) out[j] = combine_elements<op>(out[j], update[j]);
    });
  });
}

void overwrite(const ScatterPlan& plan) {
  visit_size(size_of(plan.out.dtype), [&]<class Bits>() {
    const std::int64_t bytes = plan.inner * std::int64_t{sizeof(Bits)};
    for_each_update<Bits>(plan, [=](Bits* out, const Bits* update) {
      copy_bytes(reinterpret_cast<const std::byte*>(update), reinterpret_cast<std::byte*>(out), bytes);
    });
  });
}

// Calls body(i, offset) for every index, and gives each thread whole groups.
template <class Body>
void for_each_element(const ElementOffsets& elements, const Body& body) {
  parallel_for(elements.groups, 2 * elements.count, [&](std::int64_t first, std::int64_t last) {
    const std::int64_t group = elements.count / elements.groups;
    elements.for_each(first * group, last * group, body);
  });
}

// Plain sums of single elements, whose offsets would be more to store than the updates are.
bool added_by_groups(Backend& backend, Combine combine, const View& base, const View& indices, int axis,
                     const View& updates, const View& out) {
  if ((combine != Combine::add && combine != Combine::sum) || updates.size == 0 ||
      extent_product(indices.shape, 0, axis) == 1)
    return false;
  const ElementOffsets elements(out.shape, dense_strides(out.shape), indices, axis);
  if (combine == Combine::sum && LongSegments::possible(elements)) return false;
  if (base.data != out.data) {
    backend.copy(base, out);
  } else if (combine != Combine::sum) {
    for_each_element(elements,
                     [](std::int64_t /*i*/, std::int64_t /*offset*/) {});  // throws before any write
  }
  visit_dtype(out.dtype, [&]<class Stored>() {
    using T = std::conditional_t<std::same_as<Stored, bool>, std::uint8_t, Stored>;
    for_each_element(elements,
                     [from = updates.as<T>(), to = out.as<T>()](std::int64_t i, std::int64_t offset) {
                       to[offset] = combine_elements<ElementOp::add>(to[offset], from[i]);
                     });
  });
  return true;
}

}  // namespace

void CpuBackend::scatter(Combine combine, const View& base, const View& indices, Indexing indexing,
                         const View& updates, const View& out) {
  const DenseInput dense_updates(updates);
  if (indexing.kind == Indexing::Kind::elements &&
      added_by_groups(*this, combine, base, indices, indexing.axis, *dense_updates, out))
    return;
  // All that can throw comes before the first write.
  const ResolvedIndices resolved(out.shape, dense_strides(out.shape), indices, indexing);
  const ScatterPlan plan{resolved, *dense_updates, out, extent_product(out.shape, 0, resolved.first_axis),
                         extent_product(out.shape, resolved.last_axis, out.rank())};
  std::optional<LongSegments> long_segments;
  if (combine == Combine::sum && LongSegments::possible(resolved, updates, plan.inner))
    long_segments.emplace(resolved, out, plan.outer, plan.inner);
  if (base.data != out.data) copy(base, out);
  if (updates.size == 0) return;
  if (long_segments) {
    long_segments->add_up(*dense_updates);
    if (!long_segments->hold_every_update()) combine_updates<ElementOp::add>(plan);
    return long_segments->write();
  }
  switch (combine) {
    case Combine::update: return overwrite(plan);
    case Combine::sum:
    case Combine::add: return combine_updates<ElementOp::add>(plan);
    case Combine::subtract: return combine_updates<ElementOp::subtract>(plan);
    case Combine::minimum: return combine_updates<ElementOp::minimum>(plan);
    case Combine::maximum: return combine_updates<ElementOp::maximum>(plan);
  }
}

}  // namespace tape::detail::cpu
