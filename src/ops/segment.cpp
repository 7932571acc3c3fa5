// Reductions over the rows that share an id, as scatters into a new tensor.
#include <limits>

#include "ops/indexing.h"

namespace tape {
namespace detail {
namespace {

// The result's spec. The ids cover the leading axes of x.
TensorSpec segments_spec(Operand& x, Operand& ids, std::int64_t segments) {
  const TensorSpec& data = spec_of(tensor_of(x));
  const TensorSpec& groups = spec_of(tensor_or(ids, DType::int64, data.device));
  require_number(data.dtype);
  if (segments < 0) fail("the count of segments is {}, but must not be negative", segments);
  if (groups.rank() > data.rank() || groups.shape != dims_of(data.shape, 0, groups.rank())) {
    fail("the ids' shape {} must be the start of the data's shape {}", groups.shape, data.shape);
  }
  return data.with(joined({segments}, dims_from(data.shape, groups.rank())));
}

Tensor wide_segment_sum(const Tensor& x, const Tensor& ids, const Shape& shape) {
  const Tensor wide = widened(x);
  return scatter(Combine::sum, by_rows, constant(0, spec_of(wide).with(shape)), ids, wide);
}

}  // namespace
}  // namespace detail

Tensor segment_sum(Operand x, Operand ids, detail::Integer segments) {
  using namespace detail;
  const Call call("segment_sum", x, ids);
  const TensorSpec spec = segments_spec(x, ids, segments);
  return call.result(narrowed(wide_segment_sum(tensor_of(x), tensor_of(ids), spec.shape), spec.dtype));
}

Tensor segment_mean(Operand x, Operand ids, detail::Integer segments) {
  using namespace detail;
  const Call call("segment_mean", x, ids);
  const TensorSpec spec = segments_spec(x, ids, segments);
  require_float(spec.dtype);
  const Tensor& groups = tensor_of(ids);
  Dims extents(spec.rank(), 1);
  extents[0] = segments;
  const Tensor counts =
      maximum(wide_segment_sum(constant(1, spec_of(groups).with(DType::int64)), groups, {segments}), 1);
  const Tensor totals = wide_segment_sum(tensor_of(x), groups, spec.shape);
  return call.result(narrowed(totals / reshape(cast(counts, totals.dtype()), extents), spec.dtype));
}

Tensor segment_max(Operand x, Operand ids, detail::Integer segments) {
  using namespace detail;
  const Call call("segment_max", x, ids);
  const TensorSpec spec = segments_spec(x, ids, segments);
  // The cast saturates, which gives integers their lowest value.
  const Tensor lowest =
      cast(scalar(-std::numeric_limits<double>::infinity(), DType::float64, spec.device), spec.dtype);
  return call.result(
      scatter_max_into_constant(broadcast_to(lowest, spec.shape), tensor_of(ids), tensor_of(x)));
}

}  // namespace tape
