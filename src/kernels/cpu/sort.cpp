#include <algorithm>

#include "kernels/common/kernel_rules.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/radix_sort.h"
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

  void write_keys(std::uint64_t* keys) const {
    parallel_for(width, 2 * width, [keys, *this](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i) keys[i] = (*this)[i].key;
    });
  }

  // It has no branch to mispredict.
  std::int64_t first_position() const {
    Keyed best = (*this)[0];
    for (std::int64_t i = 1; i < width; ++i) {
      const Keyed next = (*this)[i];
      const std::int64_t leads = -static_cast<std::int64_t>(next.key < best.key);
      best.position += (i - best.position) & leads;
      best.key += (next.key - best.key) & static_cast<std::uint64_t>(leads);
    }
    return best.position;
  }

  void insert_least(std::int64_t wanted, Keyed* room) const {
    const auto insert = [=](std::int64_t place, Keyed next) {
      for (; place > 0 && next.key < room[place - 1].key; --place) room[place] = room[place - 1];
      room[place] = next;
    };
    for (std::int64_t i = 0; i < wanted; ++i) insert(i, (*this)[i]);
    for_each_rival(wanted, room[wanted - 1], [&](Keyed next) { insert(wanted - 1, next); });
  }

  // Whenever the room is full, all but the wanted are dropped, and the worst of those bars later candidates.
  void gather_least(std::int64_t wanted, Keyed* room, std::int64_t capacity) const {
    std::int64_t held = 0;
    for (; held < capacity; ++held) room[held] = (*this)[held];
    Keyed bar{};
    const auto drop_worst = [&] {
      std::nth_element(room, room + wanted - 1, room + held);
      bar = room[wanted - 1];
      held = wanted;
    };
    drop_worst();
    for_each_rival(capacity, bar, [&](Keyed next) {
      room[held++] = next;
      if (held == capacity) drop_worst();
    });
    drop_worst();
    std::sort(room, room + wanted);
  }

 private:
  using Compared = std::conditional_t<HalfType<T>, float, T>;

  // Calls body for each element from `first` on that comes before `bar`, which the body may change.
  template <class Body>
  void for_each_rival(std::int64_t first, const Keyed& bar, const Body& body) const {
    for (const std::int64_t block = thresholds.skipped_candidates; first < width; first += block) {
      const std::int64_t count = std::min(block, width - first);
      if (step == 1 && none_passes(values + first, count, convert<Compared>(values[bar.position]))) continue;
      for (std::int64_t i = first; i < first + count; ++i) {
        if (const Keyed next = (*this)[i]; next.key < bar.key) body(next);
      }
    }
  }
  // It vectorises. With a NaN on either side it is false.
  bool none_passes(const T* x, std::int64_t count, Compared bar) const {
    std::conditional_t<sizeof(T) == 8, std::int64_t, int> passing = 0;
    if (ordering == Ordering::descending) {
      for (std::int64_t i = 0; i < count; ++i) passing |= convert<Compared>(x[i]) <= bar ? 0 : -1;
    } else {
      for (std::int64_t i = 0; i < count; ++i) passing |= convert<Compared>(x[i]) >= bar ? 0 : -1;
    }
    return passing == 0;
  }
};

std::int64_t row_offset(const View& x, std::int64_t row) {
  if (x.dense) return row * x.shape[-1];
  std::int64_t offset = 0;
  for (int axis = x.rank() - 1; axis-- > 0; row /= x.shape[axis])
    offset += row % x.shape[axis] * x.strides[axis];
  return offset;
}

template <class T>
void rank_rows(Ordering ordering, const View& x, const View& out, std::int64_t first, std::int64_t last) {
  const std::int64_t width = x.shape[-1];
  const std::int64_t wanted = out.shape[-1];
  const auto each_row = [&](const auto& body) {
    for (std::int64_t row = first; row < last; ++row)
      body(KeyedRow<T>{x.as<T>() + row_offset(x, row), x.strides.back(), width, ordering},
           out.as<std::int64_t>() + row * wanted);
  };
  if (wanted == 1 && width <= 2 * thresholds.skipped_candidates)
    return each_row(
        [](const KeyedRow<T>& row, std::int64_t* positions) { *positions = row.first_position(); });
  if (wanted > width / 8) {
    const Scratch<std::uint64_t> room((wanted == width ? 2 : 3) * width);
    return each_row([&](const KeyedRow<T>& row, std::int64_t* positions) {
      std::uint64_t* order = wanted == width ? reinterpret_cast<std::uint64_t*>(positions) : &room[2 * width];
      row.write_keys(room.data());
      order_by_keys(room.data(), width, std::integral<T> ? 0 : 11, order, &room[width]);
      if (wanted < width) std::copy_n(order, wanted, positions);
    });
  }
  const std::int64_t capacity = std::min(width, 2 * wanted + thresholds.spare_candidates);
  const Scratch<Keyed> room(capacity);
  each_row([&](const KeyedRow<T>& row, std::int64_t* positions) {
    wanted <= thresholds.most_inserted_candidates ? row.insert_least(wanted, room.data())
                                                  : row.gather_least(wanted, room.data(), capacity);
    for (std::int64_t i = 0; i < wanted; ++i) positions[i] = room[i].position;
  });
}

template <class Key, class T>
void search_rows(const Key* rows, const View& sorted, const T* values, bool after_equals, const View& out) {
  const std::int64_t width = sorted.shape[-1];
  const std::int64_t per_row = sorted.rank() == 1 ? out.size : out.shape[-1];
  parallel_for(out.size, out.size * 16, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t i = first; i < last; ++i)
      out.as<std::int64_t>()[i] = insertion_point(rows + i / per_row * width, width, values[i], after_equals);
  });
}

}  // namespace

void CpuBackend::rank_elements(Ordering ordering, const View& x, const View& out) {
  if (out.size == 0) return;
  const auto loop = visit_dtype(x.dtype, []<class T>() { return &rank_rows<T>; });
  parallel_for(x.size / x.shape[-1], x.size * 8,
               [&](std::int64_t first, std::int64_t last) { loop(ordering, x, out, first, last); });
}

void CpuBackend::search_sorted(const View& sorted, const View& values, bool after_equals, const View& out) {
  if (out.size == 0) return;
  const DenseInput rows(sorted);
  const DenseInput sought(values);
  visit_dtype(sorted.dtype, [&]<class T>() {
    if (sorted.size > out.size) return search_rows(rows->as<T>(), sorted, sought->as<T>(), after_equals, out);
    // Each step of a search waits for its key, so they are all made first.
    const Scratch<std::uint64_t> keys(sorted.size);
    KeyedRow<T>{rows->as<T>(), 1, sorted.size, Ordering::ascending}.write_keys(keys.data());
    search_rows(keys.data(), sorted, sought->as<T>(), after_equals, out);
  });
}

}  // namespace tape::detail::cpu
