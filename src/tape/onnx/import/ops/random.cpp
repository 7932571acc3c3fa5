// Each node draws from a generator of its own, which is part of the model's state.
#include <bit>

#include "tape/onnx/import/ops/conversion.h"

namespace tape::detail::importer {
namespace {

void want_seeded_generator(NodeReader& node) {
  const auto* seed = node.find<float>("seed");
  // The high bit keeps it apart from the generators that have no seed.
  node.want_generator(seed != nullptr
                          ? std::optional(std::bit_cast<std::uint32_t>(*seed) | std::uint64_t{1} << 63)
                          : std::nullopt);
}

double finite_real(NodeReader& node, std::string_view name, float fallback) {
  const double value = node.real(name, fallback);
  if (!std::isfinite(value)) fail("the attribute '{}' is {}, but must be finite", name, value);
  return value;
}

using Drawing = std::function<Tensor(Rng&, const Shape&, DType)>;

Drawing normal_drawing(NodeReader& node) {
  return [centre = finite_real(node, "mean", 0), scale = finite_real(node, "scale", 1)](
             Rng& generator, const Shape& shape, DType dtype) {
    require_float(dtype);
    return narrowed(generator.normal(shape, compute_dtype(dtype)) * scale + centre, dtype);
  };
}

Drawing uniform_drawing(NodeReader& node) {
  const double low = finite_real(node, "low", 0);
  const double high = finite_real(node, "high", 1);
  if (low > high) fail("the attribute 'low' is {}, which is above 'high', {}", low, high);
  return [=](Rng& generator, const Shape& shape, DType dtype) {
    return low < high ? generator.uniform(shape, low, high, dtype) : full(shape, low, dtype);
  };
}

template <Drawing (*drawing)(NodeReader&)>
Kernel build_random(NodeReader& node) {
  want_seeded_generator(node);
  const Shape shape = node.required<Ints>("shape");
  element_count(shape);
  return [shape, draw = drawing(node), dtype = node.dtype("dtype").value_or(DType::float32)](Arguments& in) {
    return draw(*in.generator, shape, dtype);
  };
}

template <Drawing (*drawing)(NodeReader&)>
Kernel build_random_like(NodeReader& node) {
  want_seeded_generator(node);
  return [draw = drawing(node), dtype = node.dtype("dtype")](Arguments& in) {
    return draw(*in.generator, in[0].shape(), dtype.value_or(in[0].dtype()));
  };
}

Kernel build_bernoulli(NodeReader& node) {
  want_seeded_generator(node);
  const ElementFormat* stated = node.format("dtype");
  node.set_result_type(stated);
  return [stated](Arguments& in) {
    return cast(in.generator->bernoulli(in[0].shape(), in[0]),
                stated != nullptr ? stated->dtype : in[0].dtype());
  };
}

Kernel build_multinomial(NodeReader& node) {
  want_seeded_generator(node);
  const DType dtype = node.dtype("dtype").value_or(DType::int32);
  require_index(dtype);
  const std::int64_t count = node.integer("sample_size", 1);
  check_count("the attribute 'sample_size'", count);
  return [dtype, count](Arguments& in) {
    if (in[0].rank() != 2) fail("needs [batch, classes], but got shape {}", in[0].shape());
    return cast(in.generator->categorical(in[0], count), dtype);
  };
}

}  // namespace

std::span<const OpSpec> random_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"Bernoulli", "x", discrete, build_bernoulli},
      {"Multinomial", "x", discrete, build_multinomial},
      {"RandomNormal", "", discrete, build_random<normal_drawing>},
      {"RandomNormalLike", "p", discrete, build_random_like<normal_drawing>},
      {"RandomUniform", "", discrete, build_random<uniform_drawing>},
      {"RandomUniformLike", "p", discrete, build_random_like<uniform_drawing>},
  };
  return table;
}

}  // namespace tape::detail::importer
