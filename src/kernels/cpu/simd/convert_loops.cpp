// The loops of `arange` and of `cast`, each of which gives what convert() does.
#include <algorithm>

#include "kernels/cpu/simd/registers.h"
#include "tape/core/thresholds.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class From, class To>
void convert_array(const From* from, To* to, std::int64_t count);

template <class Body>
void in_conversion_chunks(std::int64_t count, const Body& body) {
  const std::int64_t chunk = thresholds.converted_elements;
  for (std::int64_t first = 0; first < count; first += chunk) body(first, std::min(chunk, count - first));
}

template <class From, class To>
void convert_through_float32(const From* from, To* to, std::int64_t count) {
  in_conversion_chunks(count, [=](std::int64_t first, std::int64_t size) {
    std::array<float, usual_thresholds.converted_elements> middle;
    if constexpr (sizeof(From) <= 2) {
      convert_array(from + first, middle.data(), size);
    } else {
      std::array<double, usual_thresholds.converted_elements> wide;
      const double* exact = wide.data();
      if constexpr (std::same_as<From, double>) {
        exact = from + first;
      } else {
        convert_array(from + first, wide.data(), size);
      }
      for (std::int64_t i = 0; i < size; ++i) middle[i] = to_sticky_float(exact[i]);
    }
    convert_array(middle.data(), to + first, size);
  });
}

// Before AVX-512, int64 has no vector instruction to convert or to saturate it. Most values fit int32.
template <class From, class To>
void convert_through_int32(const From* from, To* to, std::int64_t count) {
  in_conversion_chunks(count, [=](std::int64_t first, std::int64_t size) {
    using Word = std::conditional_t<sizeof(From) == 4, std::uint32_t, std::uint64_t>;
    Word too_large = 0;
    for (std::int64_t i = first; i < first + size; ++i) {
      if constexpr (std::integral<From>) {
        too_large |= (static_cast<Word>(from[i]) + 0x80000000) >> 32;
      } else {
        too_large |= std::abs(from[i]) < From(0x1p31) ? Word{0} : ~Word{0};
      }
    }
    if (too_large == 0) {
      for (std::int64_t i = first; i < first + size; ++i)
        to[i] = static_cast<To>(static_cast<std::int32_t>(from[i]));
    } else {
      for (std::int64_t i = first; i < first + size; ++i) to[i] = convert<To>(from[i]);
    }
  });
}

template <class From, class To>
[[gnu::noinline]] void convert_array(const From* from, To* to, std::int64_t count) {
  if constexpr (std::same_as<From, To>) {
    std::memmove(to, from, count * sizeof(To));
  } else if constexpr ((HalfType<From> && std::same_as<To, float>) ||
                       (HalfType<To> && std::same_as<From, float>)) {
    using Floats = Registers<float>;
    if constexpr (Floats::converts_halves) {
      Floats::for_each(0, count, [=](std::int64_t i, std::int64_t n) {
        Floats::store(to + i, Floats::load(from + i, n), n);
      });
    } else {
      for (std::int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
    }
  } else if constexpr (HalfType<From> || HalfType<To>) {
    convert_through_float32(from, to, count);
  } else if constexpr ((std::same_as<From, std::int64_t> && sizeof(To) >= 4) ||
                       (std::same_as<To, std::int64_t> && std::floating_point<From>)) {
    convert_through_int32(from, to, count);
  } else {
    for (std::int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
  }
}

template <class From, class To>
void convert_loop(const void* const* inputs, void* out, std::int64_t count) {
  convert_array(static_cast<const From*>(inputs[0]), static_cast<To*>(out), count);
}

}  // namespace

ElementLoop find_convert_loop(DType from, DType to) {
  return visit_dtype(from, [to]<class Stored>() {
    // Booleans are read as bytes, which vectorises.
    using From = std::conditional_t<std::same_as<Stored, bool>, std::uint8_t, Stored>;
    return visit_dtype(to, []<class To>() -> ElementLoop { return convert_loop<From, To>; });
  });
}

void write_ramp(std::uint64_t start, std::uint64_t step, std::int64_t count, std::uint64_t* out) {
  for (std::int64_t i = 0; i < count; ++i, start += step) out[i] = start;
}

}  // namespace tape::detail::cpu::TAPE_SIMD
