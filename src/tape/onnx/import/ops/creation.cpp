// Ops that make tensors from attributes, shapes and scalars, and casts.
#include <algorithm>
#include <cmath>

#include "tape/onnx/import/ops/conversion.h"

namespace tape::detail::importer {
namespace {

Kernel build_constant(NodeReader& node) {
  Tensors values;
  if (const auto* value = node.find<Tensor>("value")) values.push_back(*value);
  if (const auto* value = node.find<float>("value_float")) values.push_back(full({}, *value));
  if (const auto* value = node.find<std::int64_t>("value_int"))
    values.push_back(full({}, *value, DType::int64));
  if (const auto* list = node.find<std::vector<float>>("value_floats"))
    values.push_back(from_span(*list, {list->size()}));
  if (const auto* list = node.find<Ints>("value_ints")) values.push_back(from_span(*list, {list->size()}));
  node.refuse_unread_attributes();
  if (values.size() != 1) fail("it needs one value, but has {}", values.size());
  return [values](Arguments& /*in*/) { return values; };
}

Kernel build_constant_of_shape(NodeReader& node) {
  const auto* value = node.find<Tensor>("value");
  if (value != nullptr && value->size() != 1)
    fail("the attribute 'value' must have one element, but has shape {}", value->shape());
  return [fill = value != nullptr ? reshape(*value, {}) : zeros({})](Arguments& in) {
    return broadcast_to(fill, in.integers(0));
  };
}

Kernel build_shape(NodeReader& node) {
  return [start = node.integer("start", 0), end = node.integer("end", INT64_MAX)](Arguments& in) {
    const Shape& shape = in[0].shape();
    const std::int64_t rank = rank_of(shape);
    const auto bound = [&](std::int64_t axis) {
      return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
    };
    const Ints extents(shape.begin() + bound(start), shape.begin() + std::max(bound(start), bound(end)));
    return from_span(extents, {extents.size()});
  };
}

Results run_size(Arguments& in) { return full({}, in[0].size(), DType::int64); }

Results run_range(Arguments& in) {
  const DType dtype = in[0].dtype();
  for (const Tensor& x : in.tensors) require_same_dtype(spec_of(in[0]), spec_of(x));
  if (!is_float(dtype)) return arange(in.integer(0), in.integer(1), in.integer(2), dtype);
  const Tensor start = cast(in.scalar(0), DType::float64);
  const Tensor delta = cast(in.scalar(2), DType::float64);
  const auto limit = in.scalar(1).item<double>();
  const double count = std::ceil((limit - start.item<double>()) / delta.item<double>());
  if (!std::isfinite(count) || count > 0x1p62)
    fail("there is no range from {} to {} by {}", start.item<double>(), limit, delta.item<double>());
  return cast(start + arange(0, static_cast<std::int64_t>(std::max(count, 0.0)), 1, DType::float64) * delta,
              dtype);
}

// Every element is found in float64, which is at least what 'stash_type' asks for.
Kernel build_range(NodeReader& node) {
  if (node.opset() >= 27) node.dtype("stash_type");
  return run_range;
}

Kernel build_eye_like(NodeReader& node) {
  return [dtype = node.dtype("dtype"), diagonal = node.integer("k", 0)](Arguments& in) {
    const Tensor& x = in[0];
    if (x.rank() != 2) fail("needs a matrix, but got shape {}", x.shape());
    const Tensor diagonals = arange(0, x.dim(1)) - expand_dims(arange(0, x.dim(0)), 1);
    return cast(equal(diagonals, diagonal), dtype.value_or(x.dtype()));
  };
}

// An index that is out of range gives a row of `off`.
Kernel build_one_hot(NodeReader& node) {
  return [given = node.integer("axis", -1), wraps = node.opset() >= 11](Arguments& in) {
    const auto depth = in.scalar(1).item<std::int64_t>();
    if (depth < 1) fail("the depth is {}, but must be at least 1", depth);
    if (in[2].shape() != Shape{2}) fail("the values must be [off, on], but have shape {}", in[2].shape());
    const int axis = resolve_axis(given, in[0].shape(), 1);
    Tensor indices = expand_dims(cast(in[0], DType::int64), axis);
    if (wraps) indices = where(indices < 0, indices + depth, indices);
    Ints extents(indices.rank(), 1);
    extents[axis] = depth;
    return where(equal(indices, reshape(arange(0, depth), extents)), in[2][1], in[2][0]);
  };
}

SmallFloatRules cast_rules(NodeReader& node) {
  SmallFloatRules rules{node.flag("saturate", true)};
  if (node.opset() >= 24) rules.rounding = node.choice("round_mode", {"up", "down", "nearest"});
  return rules;
}

// Before opset 24, infinities did not saturate in the types that have no -0.
Tensor cast_in_opset(const Tensor& x, const ElementFormat& to, const SmallFloatRules& rules,
                     std::int64_t opset) {
  const Tensor y = converted(x, to, rules);
  const bool infinity_is_nan = opset < 24 && to.encoding == Encoding::one_zero_float && is_float(x.dtype());
  return infinity_is_nan ? where(is_finite(x), y, NAN) : y;
}

Kernel build_cast(NodeReader& node) {
  const ElementFormat* to = node.format("to");
  if (to == nullptr) fail("it needs the attribute 'to'");
  node.set_result_type(to);
  if (!is_float(to->dtype) || to->encoding != Encoding::native) node.set_kind(OpKind::discrete);
  return [to, rules = cast_rules(node), opset = node.opset()](Arguments& in) {
    return cast_in_opset(in[0], *to, rules, opset);
  };
}

Kernel build_cast_like(NodeReader& node) {
  const NarrowType narrow = node.narrow_input(1);
  node.set_result_type(narrow);
  if (narrow != nullptr) node.set_kind(OpKind::discrete);
  return [narrow, rules = cast_rules(node), opset = node.opset()](Arguments& in) {
    return cast_in_opset(in[0], element_format(in[1].dtype(), narrow), rules, opset);
  };
}

}  // namespace

std::span<const OpSpec> creation_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"Cast", "x", conversion, build_cast},
      {"CastLike", "xp", conversion, build_cast_like},
      {"Constant", "", selection, build_constant},
      {"ConstantOfShape", "s", selection, build_constant_of_shape},
      {"EyeLike", "p", arithmetic, build_eye_like},
      {"OneHot", "ssf", selection, build_one_hot},
      {"Range", "fsf", selection, build_range},
      {"Shape", "p", discrete, build_shape},
      {"Size", "p", discrete, plain<run_size>},
  };
  return table;
}

}  // namespace tape::detail::importer
