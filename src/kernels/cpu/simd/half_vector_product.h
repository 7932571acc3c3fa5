// One dense row of float32 times a matrix of 16-bit floats, which is read only once, eight lines at a time.
#pragma once

#include <algorithm>

#include "kernels/cpu/simd/registers.h"

namespace tape::detail::cpu::TAPE_SIMD {

template <class Half>
class HalfVectorProduct {
 public:
  // Adds `sign` times the product to `out`.
  static void add(const Gemm& product, float sign) {
    const auto* x = reinterpret_cast<const float*>(product.a.data);
    auto* out = reinterpret_cast<float*>(product.out);
    const auto* b = reinterpret_cast<const Half*>(product.b.data);
    const std::int64_t step = product.b.leading;
    const auto in_groups = [](std::int64_t lines, auto body) {
      std::int64_t line = 0;
      for (; line + together <= lines; line += together) body(line, std::integral_constant<int, together>());
      for (; line < lines; ++line) body(line, std::integral_constant<int, 1>());
    };
    if (product.b.transposed) {
      in_groups(product.n, [&](std::int64_t line, auto count) {
        add_dots<count>(x, b + line * step, step, product.k, sign, out + line);
      });
    } else {
      in_groups(product.k, [&](std::int64_t line, auto count) {
        add_lines<count>(x + line, b + line * step, step, product.n, sign, out);
      });
    }
  }

 private:
  using Math = Registers<float>;
  using V = Math::Value;
  static constexpr int together = 8;

  template <int count>
  [[gnu::flatten]] static void add_dots(const float* x, const Half* lines, std::int64_t step, std::int64_t k,
                                        float sign, float* out) {
    V sums[count] = {};
    Math::for_each(0, k, [&](std::int64_t i, std::int64_t n) {
      const V factor = Math::load(x + i, n);
#pragma GCC unroll 8
      for (int j = 0; j < count; ++j) {
        __builtin_prefetch(lines + (j + count) * step + i);
        sums[j] = Math::multiply_add(factor, Math::load(lines + j * step + i, n), sums[j]);
      }
    });
#pragma GCC unroll 8
    for (int j = 0; j < count; ++j) out[j] += sign * Math::fold_lanes(sums[j], std::plus());
  }

  template <int count>
  [[gnu::flatten]] static void add_lines(const float* x, const Half* lines, std::int64_t step,
                                         std::int64_t width, float sign, float* out) {
    V factors[count];
#pragma GCC unroll 8
    for (int j = 0; j < count; ++j) factors[j] = Math::all(sign * x[j]);
    Math::for_each(0, width, [&](std::int64_t i, std::int64_t n) {
      V sum = Math::load(out + i, n);
#pragma GCC unroll 8
      for (int j = 0; j < count; ++j) {
        __builtin_prefetch(lines + (j + count) * step + i);
        sum = Math::multiply_add(factors[j], Math::load(lines + j * step + i, n), sum);
      }
      Math::store(out + i, sum, n);
    });
  }
};

}  // namespace tape::detail::cpu::TAPE_SIMD
