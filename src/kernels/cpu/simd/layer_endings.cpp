// The ops that end a layer, with the bits that they have on their own.
#include "kernels/common/layer_endings.h"
#include "kernels/cpu/simd/registers.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <ElementOp op>
[[gnu::flatten]] void apply_ending(const LayerEnding& ending, float* out, std::int64_t step, Span rows,
                                   Span columns) {
  using Math = Registers<float>;
  const auto [operand, bound] = ending.operands;
  const std::int64_t operand_step = ending.row_step;
  const Math::V number = operand_step < 0 && traits_of(op).arity > 1 ? Math::all(*operand) : Math::V{};
  const Math::V second = traits_of(op).arity > 2 ? Math::all(*bound) : Math::V{};
  const auto apply = [=](auto operand_at) {
    for (std::int64_t row = rows.first; row < rows.last; ++row) {
      Math::for_each(columns.first, columns.last, [=](std::int64_t i, std::int64_t n) {
        float* at = out + row * step + i;
        Math::store(at, FloatFunctions<Math>::evaluate<op>(Math::load(at, n), operand_at(row, i, n), second),
                    n);
      });
    }
  };
  if (traits_of(op).arity != 2 || operand_step < 0)
    return apply([=](auto... /*position*/) { return number; });
  apply([=](std::int64_t row, std::int64_t i, std::int64_t n) {
    return Math::load(operand + row * operand_step + i, n);
  });
}

}  // namespace

void end_layer(const LayerArguments& layer, std::size_t first, Span rows, Span columns) {
  for (std::size_t i = first; i < layer.ending_count; ++i) {
    const auto apply_if = [&]<ElementOp op>() {
      if (layer.endings[i].op == op)
        apply_ending<op>(layer.endings[i], layer.out, layer.columns, rows, columns);
    };
    [&]<std::size_t... k>(std::index_sequence<k...>) {
      (apply_if.template operator()<layer_ending_ops[k]>(), ...);
    }(std::make_index_sequence<layer_ending_ops.size()>());
  }
}

}  // namespace tape::detail::cpu::TAPE_SIMD
