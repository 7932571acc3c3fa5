#include "kernels/common/long_sum.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

template <class T>
void scan_row(Scan scan, const T* a, const T* b, T* out, std::int64_t width) {
  if constexpr (std::integral<T>) {
    std::uint64_t total = scan == Scan::sum ? 0 : 1;
    for (std::int64_t i = 0; i < width; ++i) {
      total = scan == Scan::sum ? total + a[i] : total * a[i];
      out[i] = static_cast<T>(total);
    }
  } else if (scan == Scan::sum) {
    LongSum<T> total;
    for (std::int64_t i = 0; i < width; ++i) {
      total.add(convert<double>(a[i]));
      out[i] = convert<T>(total.value());
    }
  } else {
    double total = scan == Scan::product ? 1 : 0;
    for (std::int64_t i = 0; i < width; ++i) {
      const auto factor = convert<double>(a[i]);
      if (scan == Scan::product) {
        total *= factor;
      } else {
        // It carries gradients, for which zero stays zero.
        total = (total == 0 || factor == 0 ? 0 : total * factor) + convert<double>(b[i]);
      }
      out[i] = convert<T>(total);
    }
  }
}

}  // namespace

void CpuBackend::scan(Scan scan, Views inputs, const View& out) {
  if (out.size == 0) return;
  const DenseInput a(*inputs.front());
  const DenseInput b(inputs.size() > 1 ? *inputs[1] : *a);
  const std::int64_t width = out.shape[-1];
  visit_dtype(out.dtype, [&]<class T>() {
    parallel_for(out.size / width, out.size * 4, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t at = first * width; at < last * width; at += width) {
        scan_row(scan, a->as<T>() + at, b->as<T>() + at, out.as<T>() + at, width);
      }
    });
  });
}

}  // namespace tape::detail::cpu
