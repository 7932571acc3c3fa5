#include "tape/batch/boundary.h"

#include "tape/dispatch/tracing.h"

namespace tape::detail {

Boundary::Boundary(const Batcher& batcher, const Tensors& inputs) : level_(batcher.level()) {
  mapped_.reserve(inputs.size());
  for (const Tensor& input : inputs) mapped_.push_back(batcher.maps(input));
}

Boundary Boundary::between(std::size_t before, std::size_t after) const {
  std::vector<bool> mapped = mapped_;
  mapped.insert(mapped.begin(), before, true);
  mapped.insert(mapped.end(), after, true);
  return {level_, std::move(mapped)};
}

MultiFunction Boundary::around(MultiFunction function) const {
  return [*this, function = std::move(function)](Tensors values) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (mapped_[i]) values[i] = mapped_tensor(level_, std::move(values[i]));
    }
    {
      const Batcher inside(level_);
      values = function(values);
    }
    for (Tensor& result : values) {
      if (result.defined()) result = examples_of(*level_, result);
    }
    return values;
  };
}

Tensors call_in_program(const MultiFunction& function, const Tensors& inputs) {
  if (Batcher::innermost() == nullptr) return this_thread.tracer->call(function, inputs);
  Crossing crossing(*Batcher::innermost(), inputs, {});
  crossing.outputs =
      call_in_program(crossing.boundary ? crossing.boundary->around(function) : function, crossing.inputs);
  return crossing.results();
}

Batcher* Crossing::level_of(const Tensors& inputs, const Tensors& outputs) {
  SmallVector<const View*, 4> mapped;
  for (const Tensors* tensors : {&inputs, &outputs}) {
    for (const Tensor& x : *tensors) {
      if (impl_of(x).mapped) mapped.push_back(&impl_of(x));
    }
  }
  return mapped.empty() ? nullptr : static_cast<Batcher*>(&mapper_of(span_of(mapped)));
}

Crossing::Crossing(Batcher& batcher, const Tensors& inner_inputs, const Tensors& inner_outputs)
    : outside(batcher), level_(batcher.level()) {
  if (!batcher.is_at_example()) boundary.emplace(batcher, inner_inputs);
  inputs.reserve(inner_inputs.size());
  outputs.reserve(inner_outputs.size());
  for (const Tensor& x : inner_inputs) inputs.push_back(batcher.seen_from_outside(impl_of(x)));
  for (const Tensor& y : inner_outputs)
    outputs.push_back(boundary ? examples_of(*level_, y) : batcher.seen_from_outside(impl_of(y)));
}

Tensors Crossing::results() const {
  Tensors inner = outputs;
  for (Tensor& y : inner) {
    if (boundary && y.defined()) y = mapped_tensor(level_, std::move(y));
  }
  return inner;
}

}  // namespace tape::detail
