#include <algorithm>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"
#include "tape/core/kernel_rules.h"

namespace tape::detail::cpu {
namespace {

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
