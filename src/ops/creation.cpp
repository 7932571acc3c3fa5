
#include "ops/indexing.h"

namespace tape {
namespace detail {
namespace {

// With no inputs, every example gets the same.
Tensor batch_without_inputs(Batch& batch) {
  return broadcast_to(batch.run_same_op()[0], batch.shape_of_all(batch.output_spec().shape));
}

struct Fill {
  static constexpr const char* name = "full";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  TensorSpec spec;
  Number value;

  void attributes(AttributeList& list) const { list(spec)("value", value); }
  TensorSpec infer(Inputs /*in*/) const { return spec; }
  void compute(Backend& backend, Inputs /*in*/, const View& out) const {
    backend.copy(impl_of(scalar(value, out.dtype, out.device)), out);
  }
  static constexpr auto batch = batch_without_inputs;
};

struct Ramp {
  static constexpr const char* name = "arange";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  std::int64_t start, step, count;
  Device device;

  void attributes(AttributeList& list) const {
    list("start", start)("step", step)("count", count)("device", device);
  }
  TensorSpec infer(Inputs /*in*/) const { return {{count}, DType::int64, device}; }
  void compute(Backend& backend, Inputs /*in*/, const View& out) const { backend.ramp(start, step, out); }
  static constexpr auto batch = batch_without_inputs;
};

struct Linspace {
  static constexpr const char* name = "linspace";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  TensorSpec spec;
  double first, last;

  void attributes(AttributeList& list) const { list(spec)("first", first)("last", last); }
  TensorSpec infer(Inputs /*in*/) const { return spec; }
  void compute(Backend& backend, Inputs /*in*/, const View& out) const { backend.linspace(first, last, out); }
  static constexpr auto batch = batch_without_inputs;
};

Tensor fill_new(const char* name, const Shape& shape, Number value, DType dtype) {
  const Call call(name);
  return filled({shape, dtype, default_device()}, value);
}

Tensor fill_like(const char* name, Operand& x, Number value) {
  const Call call(name, x);
  return filled(spec_of(tensor_of(x)), value);
}

void store_nested(const Nested& values, const TensorSpec& spec, int axis, std::byte*& next) {
  const bool is_list = axis < spec.rank();
  if (values.is_list != is_list || (is_list && std::ssize(values.items) != spec.shape[axis])) {
    fail("the lists are ragged: the first ones give shape {}, but another differs on axis {}", spec.shape,
         axis);
  }
  for (const Nested& item : values.items) store_nested(item, spec, axis + 1, next);
  if (is_list) return;
  store_number(values.number, spec.dtype, next);
  next += size_of(spec.dtype);
}

}  // namespace

// A program keeps its constants, so it is given one element.
Tensor filled(const TensorSpec& spec, Number value) {
  return this_thread.tracer != nullptr ? constant(value, spec) : apply(Fill{spec, value});
}

Tensor counting(std::int64_t count, Device device) { return apply(Ramp{0, 1, count, device}); }

Tensor from_nested(const Nested& values, DType dtype) {
  const Call call("tensor");
  Dims extents;
  for (const Nested* level = &values; level != nullptr && level->is_list;) {
    extents.push_back(std::ssize(level->items));
    level = extents.back() > 0 ? level->items.begin() : nullptr;
  }
  const TensorSpec spec{std::move(extents), dtype, default_device()};
  const Scratch<std::byte> elements(element_count(spec.shape) * size_of(dtype));
  std::byte* next = elements.data();
  store_nested(values, spec, 0, next);
  return upload(elements.data(), spec);
}

Tensor from_elements(const void* elements, std::size_t count, DType dtype, const Shape& shape) {
  const Call call("from_span");
  if (static_cast<std::size_t>(element_count(shape)) != count) {
    fail("shape {} has {} elements, but the range has {}", shape, element_count(shape), count);
  }
  return upload(elements, {shape, dtype, default_device()});
}

}  // namespace detail

Tensor zeros(const Shape& shape, DType dtype) { return detail::fill_new("zeros", shape, 0, dtype); }
Tensor ones(const Shape& shape, DType dtype) { return detail::fill_new("ones", shape, 1, dtype); }
Tensor full(const Shape& shape, detail::Number value, DType dtype) {
  return detail::fill_new("full", shape, value, dtype);
}
Tensor zeros_like(Operand x) { return detail::fill_like("zeros_like", x, 0); }
Tensor ones_like(Operand x) { return detail::fill_like("ones_like", x, 1); }

Tensor eye(detail::Integer n, DType dtype) {
  const detail::Call call("eye");
  detail::element_count({n, n});
  return one_hot(detail::counting(n, default_device()), n, dtype);
}

Tensor arange(detail::Integer start, detail::Integer stop, detail::Integer step, DType dtype) {
  using namespace detail;
  const Call call(Ramp::name);
  if (step == 0) fail("the step must not be 0");
  require_number(dtype);
  // Unsigned, because the distance may not fit 63 bits.
  const auto first = static_cast<std::uint64_t>(start);
  const auto stride = static_cast<std::uint64_t>(step);
  std::uint64_t count = 0;
  if (step > 0 && start < stop) count = (stop - first - 1) / stride + 1;
  if (step < 0 && start > stop) count = (first - stop - 1) / (0 - stride) + 1;
  if (count > 0 && !is_float(dtype)) {
    std::uint64_t element = 0;
    for (const std::uint64_t end : {first, first + (count - 1) * stride})
      store_number(static_cast<std::int64_t>(end), dtype, &element);
  }
  return narrowed(apply(Ramp{start, step, Integer(count), default_device()}), dtype);
}

Tensor linspace(double first, double last, detail::Integer count, DType dtype) {
  using namespace detail;
  const Call call(Linspace::name);
  require_float(dtype);
  element_count({count});
  return apply(Linspace{{{count}, dtype, default_device()}, first, last});
}

Tensor one_hot(Operand indices, detail::Integer depth, DType dtype) {
  using namespace detail;
  const Call call("one_hot", indices);
  const Tensor& ids = tensor_or(indices, DType::int64, default_device());
  require_index(ids.dtype());
  const TensorSpec spec{joined(dims_of(ids.shape()), {depth}), dtype, ids.device()};
  const Tensor column = expand_dims(ids, -1);
  return scatter(Combine::update, {Indexing::Kind::elements, ids.rank()}, filled(spec, 0), column,
                 constant(1, spec.with(column.shape())));
}

}  // namespace tape
