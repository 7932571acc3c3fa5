#include <utility>

#include "kernels/cpu/simd/float_loop.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <ElementOp op, class T>
void integer_loop(const void* const* inputs, void* out, std::int64_t count) {
  const auto [a, b, c] = typed_inputs<op, T>(inputs);
  for (std::int64_t i = 0; i < count; ++i) static_cast<T*>(out)[i] = integer_function<op>(a[i], b[i], c[i]);
}

template <ElementOp op, class T>
void comparison_loop(const void* const* inputs, void* out, std::int64_t count) {
  const auto [a, b, unused] = typed_inputs<op, T>(inputs);
  for (std::int64_t i = 0; i < count; ++i) static_cast<bool*>(out)[i] = compare_elements<op>(a[i], b[i]);
}

template <class Bits>
void where_loop(const void* const* inputs, void* out, std::int64_t count) {
  const auto* condition = static_cast<const std::uint8_t*>(inputs[0]);
  const auto [unused, if_true, if_false] = typed_inputs<ElementOp::where, Bits>(inputs);
  for (std::int64_t i = 0; i < count; ++i) {
    const auto mask = static_cast<Bits>(Bits{0} - condition[i]);
    static_cast<Bits*>(out)[i] = (if_true[i] & mask) | (if_false[i] & ~mask);
  }
}

template <ElementOp op>
ElementLoop loop_for(DType dtype) {
  if constexpr (op == ElementOp::where) {
    return visit_size(size_of(dtype), []<class Bits>() -> ElementLoop { return where_loop<Bits>; });
  } else {
    return visit_dtype(dtype, []<class Stored>() -> ElementLoop {
      using T = std::conditional_t<std::same_as<Stored, bool>, std::uint8_t, Stored>;
      if constexpr (HalfType<T> || (std::integral<T> && !takes_integers(op))) {
        return nullptr;
      } else if constexpr (is_comparison(op)) {
        return comparison_loop<op, T>;
      } else if constexpr (std::integral<T>) {
        return integer_loop<op, T>;
      } else {
        return float_loop<op, T>;
      }
    });
  }
}

// Lane by lane, the conversions would outweigh what one pass saves.
template <ElementOp op>
ElementLoop half_loop_for([[maybe_unused]] DType dtype) {
  if constexpr (Registers<float>::converts_halves && is_inlined(op) && traits_of(op).arity <= 2)
    return dtype == DType::float16 ? float_loop<op, Float16> : float_loop<op, BFloat16>;
  return nullptr;
}

template <ElementOp op>
NumberLoop number_loop_for([[maybe_unused]] DType dtype, [[maybe_unused]] int input) {
  using enum ElementOp;
  if constexpr (op == add || op == subtract || op == multiply || op == divide || op == chain ||
                op == chain_divide || op == maximum || op == minimum || op == leaky_relu) {
    return visit_dtype(dtype, [=]<class T>() -> NumberLoop {
      if constexpr (std::floating_point<T> || (HalfType<T> && Registers<float>::converts_halves))
        return input == 0 ? number_loop<op, T, 0> : number_loop<op, T, 1>;
      return nullptr;
    });
  }
  if (op == clip && dtype == DType::float32) return clip_loop<float>;
  if (op == clip && dtype == DType::float64) return clip_loop<double>;
  return op == pow ? find_power_loop(dtype, input) : nullptr;
}

struct LoopFinders {
  ElementLoop (*plain)(DType dtype);
  ElementLoop (*half)(DType dtype);
  NumberLoop (*number)(DType dtype, int input);
};

const LoopFinders& finders_of(ElementOp op) {
  static constexpr auto finders = []<std::size_t... ops>(std::index_sequence<ops...>) {
    return std::array{LoopFinders{loop_for<static_cast<ElementOp>(ops)>,
                                  half_loop_for<static_cast<ElementOp>(ops)>,
                                  number_loop_for<static_cast<ElementOp>(ops)>}...};
  }(std::make_index_sequence<element_table.size()>());
  return finders[static_cast<std::size_t>(op)];
}

}  // namespace

ElementLoop find_element_loop(ElementOp op, DType dtype) { return finders_of(op).plain(dtype); }
ElementLoop find_half_loop(ElementOp op, DType dtype) { return finders_of(op).half(dtype); }
NumberLoop find_number_loop(ElementOp op, DType dtype, int input) {
  return finders_of(op).number(dtype, input);
}

}  // namespace tape::detail::cpu::TAPE_SIMD
