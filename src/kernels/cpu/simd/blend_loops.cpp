// Resizing: each row of the result is a weighted sum of a few rows.
#include "kernels/cpu/simd/registers.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class T>
[[gnu::flatten]] void blend_rows(const BlendArguments& arguments, std::int64_t first_row,
                                 std::int64_t last_row) {
  using Math = Registers<T>;
  const std::int64_t inner = arguments.inner;
  const T* matrix = static_cast<const T*>(arguments.x) + first_row / arguments.made * arguments.given * inner;
  std::int64_t position = first_row % arguments.made;
  for (std::int64_t row = first_row; row < last_row; ++row) {
    const Blend blend = arguments.blends[position];
    const T* x = matrix + blend.first * inner;
    T* out = static_cast<T*>(arguments.out) + row * inner;
    // A short store may run on into rows that are still to be written.
    const bool has_room = (last_row - row - 1) * inner >= Math::lanes;
    const auto write = [=](const auto& total) {
      Math::for_each(0, inner, [=](std::int64_t i, std::int64_t n) {
        Math::store(out + i, total(i, n), has_room ? Math::lanes : n);
      });
    };
    if (blend.count == 2) {
      write([=, upper = static_cast<T>(blend.weights[0]), lower = static_cast<T>(blend.weights[1])](
                std::int64_t i, std::int64_t n) {
        return Math::load(x + i, n) * upper + Math::load(x + inner + i, n) * lower;
      });
    } else {
      write([=](std::int64_t i, std::int64_t n) {
        auto total = Math::all(blend.count == 0 ? T{0} : -T{0});
        for (std::int64_t tap = 0; tap < blend.count; ++tap)
          total += Math::load(x + tap * inner + i, n) * static_cast<T>(blend.weights[tap]);
        return total;
      });
    }
    if (++position < arguments.made) continue;
    position = 0;
    matrix += arguments.given * inner;
  }
}

}  // namespace

BlendLoop find_blend_loop(DType dtype) {
  return dtype == DType::float64 ? blend_rows<double> : blend_rows<float>;
}

}  // namespace tape::detail::cpu::TAPE_SIMD
