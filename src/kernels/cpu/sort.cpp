#include <algorithm>
#include <bit>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

// An unsigned number that sorts as `value` should, so that one sort serves every dtype and ordering.
template <class T>
std::uint64_t sort_key(T value, Ordering ordering) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63;
  std::uint64_t key = 0;
  if constexpr (std::integral<T>) {
    key = static_cast<std::uint64_t>(convert<std::int64_t>(value)) ^ sign;
  } else {
    const double real = convert<double>(value) + 0.0;  // -0.0 equals 0.0
    if (real != real) return ordering == Ordering::ascending ? UINT64_MAX : 0;
    const auto bits = std::bit_cast<std::uint64_t>(real);
    key = real < 0 ? ~bits : bits | sign;
  }
  return ordering == Ordering::descending ? ~key : key;
}

struct Keyed {
  std::uint64_t key;
  std::int64_t position;
  auto operator<=>(const Keyed&) const = default;
};

void order_first(Keyed* row, std::int64_t width, std::int64_t wanted) {
  if (wanted == 1) return std::iter_swap(row, std::min_element(row, row + width));
  if (wanted < width) std::nth_element(row, row + wanted, row + width);
  std::sort(row, row + wanted);
}

}  // namespace

void CpuBackend::rank_elements(Ordering ordering, const View& x, const View& out) {
  if (out.size == 0) return;
  const DenseInput values(x);
  const std::int64_t width = x.shape[-1];
  const std::int64_t wanted = out.shape[-1];
  parallel_for(x.size / width, x.size * 8, [&](std::int64_t first, std::int64_t last) {
    const Scratch<Keyed> keyed(width);
    for (std::int64_t row = first; row < last; ++row) {
      visit_dtype(x.dtype, [&]<class T>() {
        for (std::int64_t i = 0; i < width; ++i)
          keyed[i] = {sort_key(values->as<T>()[row * width + i], ordering), i};
      });
      order_first(keyed.data(), width, wanted);
      for (std::int64_t i = 0; i < wanted; ++i) out.as<std::int64_t>()[row * wanted + i] = keyed[i].position;
    }
  });
}

}  // namespace tape::detail::cpu
