// Finding elements. The shapes that nonzero and unique give depend on the values, so both read on the host.
#include "ops/fold.h"

namespace tape {
namespace detail {
namespace {

struct SearchSorted {
  static constexpr const char* name = "searchsorted";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  bool after_equals;

  void attributes(AttributeList& list) const { list("after_equals", after_equals); }
  static TensorSpec infer(Inputs in) {
    require_same_dtype(in[0], in[1]);
    const int batch_axes = in[0].rank() - 1;
    const bool row_for_row = batch_axes > 0 && in[1].rank() == in[0].rank() &&
                             dims_of(in[0].shape, 0, batch_axes) == dims_of(in[1].shape, 0, batch_axes);
    if (batch_axes != 0 && !row_for_row)
      fail("the sorted shape {} must be one row, or differ from the values' {} only on the last axis",
           in[0].shape, in[1].shape);
    return in[1].with(DType::int64);
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.search_sorted(in[0], in[1], after_equals, out);
  }
  Tensor batch(Batch& inputs) const {
    const bool one_row = inputs.input_spec(0).rank() == 1;
    if (one_row && !inputs.is_mapped(0)) return inputs.run(*this);
    const Shape& values = inputs.input_spec(1).shape;
    if (!inputs.is_mapped(0)) {
      const Fold fold{rank_of(values) - 1};
      return fold.out(apply(*this, inputs[0], fold.in(inputs[1])), values, inputs.size());
    }
    inputs.map(1);
    if (one_row) inputs.replace(1, reshape(inputs[1], {inputs.size(), element_count(values)}));
    return reshape(inputs.run(*this), inputs.shape_of_all(values));
  }
};

// The last coordinate is written for every flag, and only a true one's is kept: there is no branch to
// mispredict.
void list_coordinates(const bool* flags, const Shape& shape, std::span<std::int64_t> out) {
  if (out.empty()) return;
  const std::size_t last = shape.size() - 1;
  const std::int64_t width = shape[-1];
  std::array<std::int64_t, max_rank> line{};
  for (std::size_t written = 0; written < out.size(); flags += width) {
    const std::size_t first = written;
    for (std::int64_t i = 0; i < width && written < out.size(); ++i) {
      out[written + last] = i;
      written += (last + 1) * static_cast<std::size_t>(flags[i]);
    }
    for (std::size_t axis = 0; axis < last; ++axis) {
      for (std::size_t at = first + axis; at < written; at += last + 1) out[at] = line[axis];
    }
    for (std::size_t axis = last; axis-- > 0 && ++line[axis] == shape.begin()[axis];) line[axis] = 0;
  }
}

}  // namespace
}  // namespace detail

Tensor searchsorted(Operand sorted, Operand values, SearchOptions options) {
  const detail::Call call(detail::SearchSorted::name, sorted, values);
  detail::match_numbers({&sorted, &values});
  return detail::apply(detail::SearchSorted{options.after_equals}, sorted, values);
}

Tensor nonzero(Operand x) {
  using namespace detail;
  const Call call("nonzero", x);
  const Tensor& input = tensor_of(x);
  const auto flags = cast(input, DType::boolean).elements<bool>();
  const DeviceScope beside_input(input.device());
  return generate<std::int64_t>(
      {std::ranges::count(flags, true), input.rank()},
      [&](std::span<std::int64_t> out) { list_coordinates(flags.data(), input.shape(), out); });
}

Unique unique(Operand x) {
  using namespace detail;
  const Call call("unique", x);
  const Tensor& input = tensor_of(x);
  const std::int64_t size = input.size();
  const Tensor flat = reshape(input, {size});
  const Tensor order = argsort(flat);
  const Tensor sorted = gather(flat, order);
  const Tensor earlier = slice(sorted, 0, 0, -1);
  const Tensor starts =
      pad((slice(sorted, 0, 1, size) != earlier) & !is_nan(earlier), {{size > 0 ? 1 : 0, 0}}, true);
  const Tensor firsts = squeeze(nonzero(starts), 1);
  const Tensor places = cumsum(cast(starts, DType::int64), 0) - 1;
  const Tensor bounds = pad(firsts, {{0, 1}}, size);
  return {gather(sorted, firsts), reshape(scatter_update(zeros_like(order), order, places), input.shape()),
          slice(bounds, 0, 1, INT64_MAX) - firsts};
}

}  // namespace tape
