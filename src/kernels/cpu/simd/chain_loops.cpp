// The handlers of chains. The running value is eight vectors.
#include <cstring>
#include <utility>

#ifdef __AVX512F__
#include <immintrin.h>
#else
#include "kernels/cpu/simd/vector_math.h"
#endif

#include "kernels/common/element_ops.h"
#include "kernels/cpu/simd/loops.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

#ifdef __AVX512F__
// All that the inlined ops need. They are exact, so the width changes no bit.
template <class T>
struct ChainMath {
  using Element = T;
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias
  typedef T Value __attribute__((vector_size(64)));

  static __m512 abs(__m512 x) { return _mm512_abs_ps(x); }
  static __m512d abs(__m512d x) { return _mm512_abs_pd(x); }
  static __m512 sqrt(__m512 x) { return _mm512_sqrt_ps(x); }
  static __m512d sqrt(__m512d x) { return _mm512_sqrt_pd(x); }
};
#else
template <class T>
using ChainMath = VectorMath<T>;
#endif

template <class T>
struct RegisterChain {
  using Math = ChainMath<T>;
  using V = typename Math::Value;
  using Form = ChainStep::Form;
  using Step = void (*)(const ChainStep*, std::byte* const*, std::int64_t, V, V, V, V, V, V, V, V);
  static constexpr std::int64_t block_bytes = 8 * sizeof(V);
  static_assert(longest_chain_block % block_bytes == 0);

  template <Form form, ElementOp op>
  [[gnu::always_inline]] static V advance(V running, std::byte* at) {
#ifdef __SSE2__
    // One vector at a time, or GCC starts on all eight and runs out of registers.
    __asm__ volatile("" : "+x"(running) : : "memory");
#endif
    V operand = running;
    if constexpr (form == Form::store) {
      std::memcpy(at, &running, sizeof(V));
    } else if constexpr (form == Form::load || traits_of(op).arity == 2) {
      std::memcpy(&operand, at, sizeof(V));
    }
    if constexpr (form == Form::running_first)
      operand = FloatFunctions<Math>::template evaluate<op>(running, operand, running);
    if constexpr (form == Form::running_second)
      operand = FloatFunctions<Math>::template evaluate<op>(operand, running, running);
#ifdef __SSE2__
    __asm__ volatile("" : "+x"(operand));
#endif
    return operand;
  }

  template <Form form, ElementOp op>
  [[gnu::flatten]] static void step(const ChainStep* self, std::byte* const* operands, std::int64_t position,
                                    V v0, V v1, V v2, V v3, V v4, V v5, V v6, V v7) {
    if constexpr (form != Form::stop) {
      std::byte* at = operands[self->operand] + (position & self->mask);
      constexpr auto next = [](V running, std::byte* address) { return advance<form, op>(running, address); };
      constexpr std::int64_t n = sizeof(V);
      v0 = next(v0, at), v1 = next(v1, at + n), v2 = next(v2, at + 2 * n), v3 = next(v3, at + 3 * n);
      v4 = next(v4, at + 4 * n), v5 = next(v5, at + 5 * n), v6 = next(v6, at + 6 * n),
      v7 = next(v7, at + 7 * n);
      reinterpret_cast<Step>(self[1].handler)(self + 1, operands, position, v0, v1, v2, v3, v4, v5, v6, v7);
    }
  }

  static void loop(const ChainStep* steps, std::byte* const* operands, std::int64_t first,
                   std::int64_t last) {
    for (std::int64_t position = first; position < last; position += block_bytes)
      reinterpret_cast<Step>(steps->handler)(steps, operands, position, V{}, V{}, V{}, V{}, V{}, V{}, V{},
                                             V{});
  }

  template <ElementOp op>
  static Step arithmetic(Form form) {
    if constexpr (!is_inlined(op) || traits_of(op).arity > 2) {
      return nullptr;
    } else if constexpr (traits_of(op).arity == 1) {
      return step<Form::running_first, op>;
    } else {
      return form == Form::running_first ? step<Form::running_first, op> : step<Form::running_second, op>;
    }
  }

  static Step find(Form form, ElementOp op) {
    if (form == Form::load) return step<Form::load, ElementOp{}>;
    if (form == Form::store) return step<Form::store, ElementOp{}>;
    if (form == Form::stop) return step<Form::stop, ElementOp{}>;
    return [&]<std::size_t... ops>(std::index_sequence<ops...>) {
      Step found = nullptr;
      ((found = static_cast<ElementOp>(ops) == op ? arithmetic<static_cast<ElementOp>(ops)>(form) : found),
       ...);
      return found;
    }(std::make_index_sequence<element_table.size()>());
  }
};

}  // namespace

Handler find_chain_step(ChainStep::Form form, ElementOp op, DType dtype) {
  if (dtype == DType::float32) return reinterpret_cast<Handler>(RegisterChain<float>::find(form, op));
  return dtype == DType::float64 ? reinterpret_cast<Handler>(RegisterChain<double>::find(form, op)) : nullptr;
}

ChainLoop find_chain_loop(DType dtype) {
  return dtype == DType::float32 ? RegisterChain<float>::loop : RegisterChain<double>::loop;
}

}  // namespace tape::detail::cpu::TAPE_SIMD
