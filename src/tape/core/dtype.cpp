#include "tape/core/dtype.h"

#include <cstring>

#include "tape/core/fail.h"

namespace tape::detail {

void store_number(const Number& number, DType dtype, void* element) {
  visit_dtype(dtype, [&]<class T>() {
    const T value = number.is_integer ? convert<T>(number.integer) : convert<T>(number.real);
    if constexpr (std::integral<T>) {
      // 2^63 saturates to a value that converts back to 2^63.
      const bool exact = number.is_integer ? convert<std::int64_t>(value) == number.integer
                                           : convert<double>(value) == number.real && number.real < 0x1p63;
      if (!exact)
        fail("the number {} does not fit {}; cast the tensor to a dtype that holds it", number, dtype);
    }
    std::memcpy(element, &value, sizeof value);
  });
}

double round_towards(double value, DType dtype, bool up) {
  return visit_dtype(dtype, [&]<class T>() {
    T nearest = convert<T>(value);
    if constexpr (HalfType<T> || std::same_as<T, float>) {
      if (up ? convert<double>(nearest) < value : convert<double>(nearest) > value) {
        // Floats of one sign are ordered as their bits are.
        using Bits = std::conditional_t<HalfType<T>, std::uint16_t, std::uint32_t>;
        nearest =
            std::bit_cast<T>(static_cast<Bits>(std::bit_cast<Bits>(nearest) + (up == (value > 0) ? 1 : -1)));
      }
    }
    return convert<double>(nearest);
  });
}

}  // namespace tape::detail
