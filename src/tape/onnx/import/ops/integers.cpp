#include "tape/onnx/import/ops/integers.h"

namespace tape::detail::importer {
namespace {

bool is_integer_dtype(DType dtype) { return dtype == DType::uint8 || is_index(dtype); }

Tensor wrapped_tensor(const Ints& values, const Shape& shape, DType dtype) {
  if (dtype == DType::uint8) return from_span(std::vector<std::uint8_t>(values.begin(), values.end()), shape);
  if (dtype == DType::int32) return from_span(std::vector<std::int32_t>(values.begin(), values.end()), shape);
  return from_span(values, shape);
}

}  // namespace

Tensor on_integers(const Tensor& a, const Tensor& b, IntegerFunction function) {
  require_same_dtype(spec_of(a), spec_of(b));
  if (!is_integer_dtype(a.dtype())) fail("needs integers, but got {}", a.dtype());
  const Shape shape = broadcast_shapes(a.shape(), b.shape());
  Ints values = broadcast_to(a, shape).to_vector<std::int64_t>();
  const Ints others = broadcast_to(b, shape).to_vector<std::int64_t>();
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = function(values[i], others[i]);
  return wrapped_tensor(values, shape, a.dtype());
}

Tensor wrapping_cast(const Tensor& x, DType dtype) {
  const bool narrows =
      is_integer_dtype(x.dtype()) && is_integer_dtype(dtype) && size_of(dtype) < size_of(x.dtype());
  return narrows ? wrapped_tensor(x.to_vector<std::int64_t>(), x.shape(), dtype) : cast(x, dtype);
}

}  // namespace tape::detail::importer
