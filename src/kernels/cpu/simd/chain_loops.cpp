// The handlers of chains. The running value is eight vectors.
#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/common/element_ops.h"
#include "kernels/cpu/simd/vector_math.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class T, ChainWalk walk>
struct RegisterChain {
  using Math = VectorMath<T>;
  using V = typename Math::Value;
  using Form = ChainStep::Form;
  using Step = void (*)(const ChainStep*, std::byte* const*, std::int64_t, std::int64_t, V, V, V, V, V, V, V,
                        V);
  static constexpr bool is_flat = walk == ChainWalk::flat;
  static constexpr std::int64_t pair_bytes = 2 * sizeof(V);
  static_assert(longest_chain_row % pair_bytes == 0 && rows_in_chain_block == 4);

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

  template <Form form, ElementOp op, bool loads = false, bool stores = false>
  [[gnu::flatten]] static void step(const ChainStep* self, std::byte* const* operands, std::int64_t row,
                                    std::int64_t position, V v0, V v1, V v2, V v3, V v4, V v5, V v6, V v7) {
    if constexpr (form != Form::stop) {
      const auto take = [&]<Form taken> {
        const std::int64_t down = is_flat ? pair_bytes : self->row_step;
        std::byte* at = operands[self->operand] + (((is_flat ? 0 : row * down) + position) & self->mask);
        const auto next = [&](V& left, V& right) {
          left = advance<taken, op>(left, at);
          right = advance<taken, op>(right, at + sizeof(V));
        };
        next(v0, v1), at += down, next(v2, v3), at += down, next(v4, v5), at += down, next(v6, v7);
        ++self;
      };
      if constexpr (loads) take.template operator()<Form::load>();
      take.template operator()<form>();
      if constexpr (stores) take.template operator()<Form::store>();
      reinterpret_cast<Step>(self->handler)(self, operands, row, position, v0, v1, v2, v3, v4, v5, v6, v7);
    }
  }

  static void loop(const ChainStep* steps, std::byte* const* operands, std::int64_t rows, std::int64_t first,
                   std::int64_t last) {
    constexpr std::int64_t width = is_flat ? rows_in_chain_block * pair_bytes : pair_bytes;
    for (std::int64_t row = 0; row < rows; row += rows_in_chain_block) {
      for (std::int64_t position = first; position < last; position += width)
        reinterpret_cast<Step>(steps->handler)(steps, operands, row, std::min(position, last - width), V{},
                                               V{}, V{}, V{}, V{}, V{}, V{}, V{});
    }
  }

  template <ElementOp op, bool stores>
  static Step binary(ChainStep::Task task) {
    if (task.loads) return step<Form::running_first, op, true, stores>;
    return task.form == Form::running_first ? step<Form::running_first, op, false, stores>
                                            : step<Form::running_second, op, false, stores>;
  }

  template <ElementOp op>
  static Step arithmetic(ChainStep::Task task) {
    using enum ElementOp;
    if constexpr (op == add || op == subtract || op == multiply || op == chain) {
      return task.stores ? binary<op, true>(task) : binary<op, false>(task);
    } else if constexpr (is_inlined(op) && traits_of(op).arity <= 2) {
      constexpr Form second = traits_of(op).arity == 2 ? Form::running_second : Form::running_first;
      if (task.loads || task.stores) return nullptr;
      return task.form == Form::running_first ? step<Form::running_first, op> : step<second, op>;
    } else {
      return nullptr;
    }
  }

  static Step find(ChainStep::Task task) {
    if (task.form == Form::load) return step<Form::load, ElementOp{}>;
    if (task.form == Form::store) return step<Form::store, ElementOp{}>;
    if (task.form == Form::stop) return step<Form::stop, ElementOp{}>;
    return [&]<std::size_t... ops>(std::index_sequence<ops...>) {
      Step found = nullptr;
      ((found =
            static_cast<ElementOp>(ops) == task.op ? arithmetic<static_cast<ElementOp>(ops)>(task) : found),
       ...);
      return found;
    }(std::make_index_sequence<element_table.size()>());
  }
};

template <class Body>
auto visit_chain(ChainWalk walk, DType dtype, const Body& body) {
  using enum ChainWalk;
  if (dtype == DType::float32)
    return walk == flat ? body(RegisterChain<float, flat>()) : body(RegisterChain<float, by_rows>());
  return walk == flat ? body(RegisterChain<double, flat>()) : body(RegisterChain<double, by_rows>());
}

}  // namespace

Handler find_chain_step(ChainWalk walk, ChainStep::Task task, DType dtype) {
  return visit_chain(walk, dtype, [=](auto chain) { return reinterpret_cast<Handler>(chain.find(task)); });
}

ChainLoop find_chain_loop(ChainWalk walk, DType dtype) {
  return visit_chain(walk, dtype, []<class Chain>(Chain) -> ChainLoop { return Chain::loop; });
}

}  // namespace tape::detail::cpu::TAPE_SIMD
