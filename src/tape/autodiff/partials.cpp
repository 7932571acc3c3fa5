#include "tape/autodiff/partials.h"

#include "ops/support.h"
#include "tape/api/gradient_tape.h"
#include "tape/core/mapped.h"

namespace tape::detail {

Tensor wide_times_partial(OpRef op, std::size_t input, Tensor factor, const SavedValues& saved) {
  SmallVector<Edge, 3> edges(saved.edges().data(), saved.edges().data() + saved.input_count());
  const KeyedSpec spec{saved.output_spec()};
  Slot output(spec);
  output.value = saved.output();
  const auto widen = [&](Tensor& value) {
    if (!value.defined() || !is_half(value.dtype())) return;
    value = widened(value);
    factor = widened(factor);
  };
  for (Edge& edge : edges) widen(edge.saved);
  widen(output.value);
  return op.type->times_partial(op.attributes, input, std::move(factor), {span_of(edges), {&output, 1}});
}

void refuse_hidden_infinity(OpRef op, std::size_t input, const Tensor& factor, const SavedValues& saved) {
  const NoRecording unrecorded;
  const Tensor slope = wide_times_partial(op, input, constant(1, spec_of(factor)), saved);
  if (!slope.defined() || !any(all_examples((factor == 0) & (abs(slope) == unbounded))).item<bool>()) return;
  fail<NumericsError>(
      "a gradient or tangent of 0 meets an infinite slope, in shape {}. The product is taken as 0, which "
      "need not be "
      "its limit",
      slope.shape());
}

}  // namespace tape::detail
