#include <utility>

#include "kernels/common/special_functions.h"
#include "kernels/cpu/simd/vector_math.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

// An input that the op does not have is the first one again.
template <ElementOp op, class T>
std::array<const T*, 3> typed_inputs(const void* const* inputs) {
  const auto input = [&](int i) { return static_cast<const T*>(inputs[i < traits_of(op).arity ? i : 0]); };
  return {input(0), input(1), input(2)};
}

template <ElementOp op, class T>
[[gnu::flatten]] void float_loop(const void* const* inputs, void* out, std::int64_t count) {
  using Math = VectorMath<T>;
  const auto in = typed_inputs<op, T>(inputs);
  Math::for_each(0, count, [in, out](std::int64_t i, std::int64_t n) {
    const auto result = FloatFunctions<Math>::template evaluate<op>(
        Math::load(in[0] + i, n), Math::load(in[1] + i, n), Math::load(in[2] + i, n));
    Math::store(static_cast<T*>(out) + i, result, n);
  });
}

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

template <class From, class To>
void convert_loop(const void* const* inputs, void* out, std::int64_t count) {
  // Booleans are read as bytes, which vectorises.
  const auto* from =
      static_cast<const std::conditional_t<std::same_as<From, bool>, std::uint8_t, From>*>(inputs[0]);
  for (std::int64_t i = 0; i < count; ++i) static_cast<To*>(out)[i] = convert<To>(from[i]);
}

}  // namespace

ElementLoop find_element_loop(ElementOp op, DType dtype) {
  static constexpr auto finders = []<std::size_t... ops>(std::index_sequence<ops...>) {
    return std::array{loop_for<static_cast<ElementOp>(ops)>...};
  }(std::make_index_sequence<element_table.size()>());
  return finders[static_cast<std::size_t>(op)](dtype);
}

ElementLoop find_convert_loop(DType from, DType to) {
  return visit_dtype(from, [to]<class From>() {
    return visit_dtype(to, []<class To>() -> ElementLoop { return convert_loop<From, To>; });
  });
}

}  // namespace tape::detail::cpu::TAPE_SIMD
