#include <algorithm>

#include "kernels/common/kernel_rules.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

struct Keyed {
  std::uint64_t key;
  std::int64_t position;
  auto operator<=>(const Keyed&) const = default;
};

// One row, read where it lies.
template <class T>
struct KeyedRow {
  const T* values;
  std::int64_t step, width;
  Ordering ordering;

  Keyed operator[](std::int64_t i) const { return {sort_key(values[i * step], ordering), i}; }

  Keyed least() const {
    Keyed best = (*this)[0];
    for (std::int64_t i = 1; i < width; ++i) {
      if (const Keyed next = (*this)[i]; next.key < best.key) best = next;
    }
    return best;
  }

  // Whenever the room is full, all but the wanted are dropped, and the worst of those bars later candidates.
  void gather_least(std::int64_t wanted, Keyed* room, std::int64_t capacity) const {
    std::int64_t held = 0;
    Keyed bar{UINT64_MAX, INT64_MAX};
    for (std::int64_t i = 0; i < width; ++i) {
      const Keyed next = (*this)[i];
      if (next > bar) continue;
      if (held == capacity) {
        std::nth_element(room, room + wanted - 1, room + held);
        bar = room[wanted - 1];
        held = wanted;
      }
      room[held++] = next;
    }
    if (wanted < held) std::nth_element(room, room + wanted, room + held);
  }
};

std::int64_t row_offset(const View& x, std::int64_t row) {
  if (x.dense) return row * x.shape[-1];
  std::int64_t offset = 0;
  for (int axis = x.rank() - 1; axis-- > 0; row /= x.shape[axis])
    offset += row % x.shape[axis] * x.strides[axis];
  return offset;
}

}  // namespace

void CpuBackend::rank_elements(Ordering ordering, const View& x, const View& out) {
  if (out.size == 0) return;
  const std::int64_t width = x.shape[-1];
  const std::int64_t wanted = out.shape[-1];
  const std::int64_t capacity = std::min(width, 2 * wanted + thresholds.spare_candidates);
  parallel_for(x.size / width, x.size * 8, [&](std::int64_t first, std::int64_t last) {
    const Scratch<Keyed> room(wanted > 1 ? capacity : 1);
    for (std::int64_t row = first; row < last; ++row) {
      visit_dtype(x.dtype, [&]<class T>() {
        const KeyedRow<T> keys{x.as<T>() + row_offset(x, row), x.strides.back(), width, ordering};
        if (wanted > 1) return keys.gather_least(wanted, room.data(), capacity);
        room[0] = keys.least();
      });
      std::sort(room.data(), room.data() + wanted);
      for (std::int64_t i = 0; i < wanted; ++i) out.as<std::int64_t>()[row * wanted + i] = room[i].position;
    }
  });
}

void CpuBackend::search_sorted(const View& sorted, const View& values, bool after_equals, const View& out) {
  if (out.size == 0) return;
  const DenseInput rows(sorted);
  const DenseInput sought(values);
  const std::int64_t width = sorted.shape[-1];
  const std::int64_t per_row = sorted.rank() == 1 ? out.size : out.shape[-1];
  visit_dtype(sorted.dtype, [&]<class T>() {
    parallel_for(out.size, out.size * 16, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i)
        out.as<std::int64_t>()[i] =
            insertion_point(rows->as<T>() + i / per_row * width, width, sought->as<T>()[i], after_equals);
    });
  });
}

}  // namespace tape::detail::cpu
