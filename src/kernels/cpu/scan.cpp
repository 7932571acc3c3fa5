#include "kernels/common/long_sum.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

template <class T>
void scan_integers(Scan scan, const T* a, T* out, std::int64_t width) {
  std::uint64_t total = scan == Scan::sum ? 0 : 1;
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < width; ++i) {
    total = scan == Scan::sum ? total + a[i] : total * a[i];
    out[i] = static_cast<T>(total);
  }
}

// Each step waits for the one before it, so two rows share a register. The second is `gap` after the first.
template <Scan scan, class T>
class TwoScans {
 public:
  void step(const T* a, const T* b, T* out, std::int64_t gap) {
    const Pair x = {convert<double>(a[0]), convert<double>(a[gap])};
    if constexpr (scan == Scan::sum) {
      sum_.add(x);
      total_ = sum_.value();
    } else if constexpr (scan == Scan::product) {
      total_ *= x;
    } else {
      // It carries gradients, for which zero stays zero.
      total_ = ((total_ == 0) | (x == 0) ? Pair{} : total_ * x) +
               Pair{convert<double>(b[0]), convert<double>(b[gap])};
    }
    out[0] = convert<T>(static_cast<double>(total_[0]));
    out[gap] = convert<T>(static_cast<double>(total_[1]));
  }

 private:
  using Pair = double __attribute__((vector_size(16)));
  LongSum<T, Pair> sum_;
  Pair total_ = Pair{} + (scan == Scan::product ? 1 : 0);
};

template <Scan scan, class T>
void scan_floats(const T* a, const T* b, T* out, std::int64_t rows, std::int64_t width) {
  std::int64_t row = 0;
  for (; row + 4 <= rows; row += 4) {
    TwoScans<scan, T> upper, lower;
    for (std::int64_t i = row * width, j = i + 2 * width; i < (row + 1) * width; ++i, ++j) {
      upper.step(a + i, b + i, out + i, width);
      lower.step(a + j, b + j, out + j, width);
    }
  }
  for (; row < rows; ++row) {
    TwoScans<scan, T> twice;
    for (std::int64_t i = row * width; i < (row + 1) * width; ++i) twice.step(a + i, b + i, out + i, 0);
  }
}

double absorbing_product(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }

// An element's gradient is the product before it, times all the gradient that reaches its own result.
template <int rows, class T>
void differentiate_products(const T* x, const T* g, T* out, std::int64_t width, double* before) {
  std::array<double, rows> carried;
  carried.fill(1);
  for (std::int64_t i = 0; i < width; ++i) {
    for (int row = 0; row < rows; ++row) {
      before[i * rows + row] = carried[row];
      carried[row] *= convert<double>(x[row * width + i]);
    }
  }
  carried.fill(0);
  for (std::int64_t i = width; i-- > 0;) {
    for (int row = 0; row < rows; ++row) {
      const double reaching = carried[row] + convert<double>(g[row * width + i]);
      out[row * width + i] = convert<T>(absorbing_product(reaching, before[i * rows + row]));
      carried[row] = absorbing_product(reaching, convert<double>(x[row * width + i]));
    }
  }
}

template <class T>
void product_gradients(const T* x, const T* g, T* out, std::int64_t rows, std::int64_t width) {
  const Scratch<double> before(std::min<std::int64_t>(rows, 2) * width);
  std::int64_t at = 0;
  for (; rows >= 2; rows -= 2, at += 2 * width)
    differentiate_products<2>(x + at, g + at, out + at, width, before.data());
  if (rows == 1) differentiate_products<1>(x + at, g + at, out + at, width, before.data());
}

}  // namespace

void CpuBackend::scan(Scan scan, Views inputs, const View& out) {
  if (out.size == 0) return;
  const DenseInput a(*inputs.front());
  const DenseInput b(inputs.size() > 1 ? *inputs[1] : *a);
  const std::int64_t width = out.shape[-1];
  visit_dtype(out.dtype, [&]<class T>() {
    parallel_for(out.size / width, out.size * 4, [&](std::int64_t first, std::int64_t last) {
      if constexpr (std::integral<T>) {
        for (std::int64_t at = first * width; at < last * width; at += width)
          scan_integers(scan, a->as<T>() + at, out.as<T>() + at, width);
      } else {
        const auto loop = scan == Scan::sum          ? scan_floats<Scan::sum, T>
                          : scan == Scan::product    ? scan_floats<Scan::product, T>
                          : scan == Scan::recurrence ? scan_floats<Scan::recurrence, T>
                                                     : product_gradients<T>;
        const std::int64_t at = first * width;
        loop(a->as<T>() + at, b->as<T>() + at, out.as<T>() + at, last - first, width);
      }
    });
  });
}

}  // namespace tape::detail::cpu
