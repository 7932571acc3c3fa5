// The same elements in another arrangement. These are views wherever strides can express them.
#include "ops/support.h"

namespace tape {
namespace detail {
namespace {

struct Reshape {
  static constexpr const char* name = "reshape";
  static constexpr RuleClass rule_class = RuleClass::linear;
  Shape shape;

  void attributes(AttributeList& list) const { list("shape", shape); }
  static Structure structure() { return {OpKind::reshape}; }
  TensorSpec infer(Inputs in) const {
    Dims extents = dims_of(shape);
    std::int64_t* open = std::ranges::find(extents, -1);
    if (open != extents.end()) *open = 1;
    if (std::ranges::any_of(extents, [](std::int64_t extent) { return extent < 0; })) {
      fail("shape {} may have one extent of -1, and no other below 0", shape);
    }
    const std::int64_t known = element_count(extents);
    const bool fits = open == extents.end() ? known == in[0].size : known > 0 && in[0].size % known == 0;
    if (!fits) fail("the {} elements of shape {} do not fit shape {}", in[0].size, in[0].shape, shape);
    if (open != extents.end()) *open = in[0].size / known;
    return in[0].with(std::move(extents));
  }
  static std::optional<View> view(const TensorImpl& x, const TensorSpec& out) {
    std::optional<Strides> strides = reshaped_strides(x.shape, x.strides, out.shape);
    return strides ? std::optional(View(out, x.data, std::move(*strides))) : std::nullopt;
  }
  static void compute(Backend& backend, Inputs in, const View& out) {
    backend.copy(in[0], View(in[0], out.data));
  }
  static Tensor batch(Batch& x) { return x.run(Reshape{x.shape_of_all(x.output_spec().shape)}); }
  static void transpose(Pullback& pull) {
    pull.add(0, reshape(pull.take_unrounded_gradient(), pull.input_spec(0).shape));
  }
};

struct Permute {
  static constexpr const char* name = "transpose";
  static constexpr RuleClass rule_class = RuleClass::linear;
  Dims order;

  void attributes(AttributeList& list) const { list("order", order); }
  Structure structure() const { return {.kind = OpKind::permute, .dims = order}; }
  TensorSpec infer(Inputs in) const {
    if (order.size() != in[0].shape.size())
      fail("{} is not a permutation of the axes of shape {}", order, in[0].shape);
    Dims extents;
    for (const std::int64_t axis : order) extents.push_back(in[0].shape[axis]);
    return in[0].with(std::move(extents));
  }
  View view(const TensorImpl& x, const TensorSpec& /*out*/) const { return x.permuted(order); }
  Tensor batch(Batch& x) const {
    Dims shifted = {0};
    for (const std::int64_t axis : order) shifted.push_back(axis + 1);
    return x.run(Permute{std::move(shifted)});
  }
  void transpose(Pullback& pull) const {
    pull.add(0, apply(Permute{inverse_permutation(order)}, pull.take_unrounded_gradient()));
  }
};

struct Broadcast {
  static constexpr const char* name = "broadcast_to";
  static constexpr RuleClass rule_class = RuleClass::linear;
  Shape shape;

  void attributes(AttributeList& list) const { list("shape", shape); }
  static Structure structure() { return {OpKind::broadcast}; }
  TensorSpec infer(Inputs in) const {
    element_count(shape);
    if (!broadcasts_to(in[0].shape, shape)) fail("shape {} does not broadcast to {}", in[0].shape, shape);
    return in[0].with(shape);
  }
  View view(const TensorImpl& x, const TensorSpec& /*out*/) const { return x.broadcast(shape); }
  Tensor batch(Batch& x) const {
    x.raise_rank(0, rank_of(shape));
    return x.run(Broadcast{x.shape_of_all(shape)});
  }
  static void transpose(Pullback& pull) {
    pull.add(0, sum_to_shape(pull.take_unrounded_gradient(), pull.input_spec(0).shape));
  }
};

}  // namespace

Tensor swap_axes(Operand x, int first, int second) {
  const Shape& shape = tensor_of(x).shape();
  Dims order = resolve_axes(Axes::all(), shape);
  std::swap(order[resolve_axis(first, shape)], order[resolve_axis(second, shape)]);
  return apply(Permute{std::move(order)}, std::move(x));
}

Tensor move_axes(Operand x, int from, int to, int count) {
  Dims order = resolve_axes(Axes::all(), tensor_of(x).shape());
  std::int64_t* const axes = order.begin();
  if (from < to) {
    std::rotate(axes + from, axes + from + count, axes + to + count);
  } else {
    std::rotate(axes + to, axes + from, axes + from + count);
  }
  return apply(Permute{std::move(order)}, std::move(x));
}

Tensor flatten_to_end(const Tensor& x, AxisSet axes) {
  Dims extents = dims_of(reduced_shape(x.shape(), axes, false));
  extents.push_back(reduced_count(x.shape(), axes));
  return reshape(apply(Permute{moved_to_end(axes, x.rank())}, x), extents);
}

}  // namespace detail

Tensor reshape(Operand x, const Shape& shape) {
  const detail::Call call(detail::Reshape::name, x);
  return detail::apply(detail::Reshape{shape}, std::move(x));
}

Tensor transpose(Operand x) {
  using namespace detail;
  const Call call(Permute::name, x);
  Dims order = resolve_axes(Axes::all(), tensor_of(x).shape());
  std::ranges::reverse(order);
  return apply(Permute{std::move(order)}, std::move(x));
}

Tensor transpose(Operand x, const Axes& permutation) {
  using namespace detail;
  const Call call(Permute::name, x);
  const Permute op{resolve_axes(permutation, tensor_of(x).shape())};
  return apply(op, std::move(x));
}

Tensor expand_dims(Operand x, detail::Integer axis) {
  using namespace detail;
  const Call call("expand_dims", x);
  Dims extents = dims_of(tensor_of(x).shape());
  extents.insert_at(resolve_axis(axis, tensor_of(x).shape(), 1), 1);
  return reshape(std::move(x), extents);
}

Tensor squeeze(Operand x, const Axes& axes) {
  using namespace detail;
  const Call call("squeeze", x);
  const Shape shape = tensor_of(x).shape();
  AxisSet dropped;
  for (const std::int64_t axis : resolve_axes(axes, shape)) {
    if (shape[axis] == 1) {
      dropped.insert(static_cast<int>(axis));
    } else if (!Access::is_all(axes)) {
      fail("axis {} of shape {} does not have extent 1", axis, shape);
    }
  }
  return reshape(std::move(x), reduced_shape(shape, dropped, false));
}

Tensor broadcast_to(Operand x, const Shape& shape) {
  const detail::Call call(detail::Broadcast::name, x);
  return detail::apply(detail::Broadcast{shape}, std::move(x));
}

Tensor tile(Operand x, const detail::Integers& repeats) {
  using namespace detail;
  const Call call("tile", x);
  const Tensor& input = tensor_of(x);
  const Dims& counts = repeats.values;
  if (counts.size() != input.shape().size() ||
      std::ranges::any_of(counts, [](std::int64_t n) { return n < 0; })) {
    fail("the repeats {} must be one count from 0 up for each axis of shape {}", counts, input.shape());
  }
  // Each axis is split in two, so one copy can repeat only half as many as a tensor may have.
  constexpr int axes_at_once = max_rank / 2 - 1;
  Tensor result = identity(widened(input));
  for (int last = input.rank(); last > 0; last -= axes_at_once) {
    const int first = std::max(last - axes_at_once, 0);
    Dims tiled = dims_of(result.shape());
    Dims given = {extent_product(result.shape(), 0, first)};
    Dims repeated = given;
    for (int axis = first; axis < last; ++axis) {
      given = joined(given, {1, tiled[axis]});
      repeated = joined(repeated, {counts[axis], tiled[axis]});
      tiled[axis] = checked_multiply(tiled[axis], counts[axis]);
    }
    const Dims inner = {extent_product(result.shape(), last, input.rank())};
    result = reshape(broadcast_to(reshape(result, joined(given, inner)), joined(repeated, inner)), tiled);
  }
  return narrowed(std::move(result), input.dtype());
}

}  // namespace tape
