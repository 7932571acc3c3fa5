#include <cmath>

#include "ops/matmul.h"
#include "tape/core/thresholds.h"

namespace tape {
namespace detail {
namespace {

Shape attention_batch(const Shape& shape) { return dims_of(shape, 0, rank_of(shape) - 2); }

// A matmul in whose gradients 0 times inf or NaN is 0. A masked position has a weight and a gradient of 0, so
// whatever it holds goes no further.
struct MaskedMatMul {
  static constexpr const char* name = "masked_matmul";
  static constexpr RuleClass rule_class = RuleClass::bilinear;
  static constexpr Saves saves(InputMask needs) { return saves_other_factor(needs); }
  bool zeros_absorb = true;  // in the product itself too

  void attributes(AttributeList& list) const { list("zeros_absorb", zeros_absorb); }
  static TensorSpec infer(Inputs in) {
    const Shape batch = broadcast_shapes(attention_batch(in[0].shape), attention_batch(in[1].shape));
    return in[0].with(joined(dims_of(batch), {in[0].shape[-2], in[1].shape[-1]}));
  }
  void compute(Backend& backend, Inputs in, const View& out) const {
    backend.matmul(in[0], in[1], out);
    if (zeros_absorb) backend.mend_product(in[0], in[1], out);
  }
  Tensor batch(Batch& factors) const { return batch_product(*this, factors); }
  static void transpose(Pullback& pull) {
    transpose_product(
        [](const Tensor& a, const Tensor& b, DType /*dtype*/) { return apply(MaskedMatMul{}, a, b); }, pull);
  }
};

// [..., queries, keys], with the batch of the result.
Shape checked_scores_shape(const TensorSpec& query, const TensorSpec& key, const TensorSpec& value) {
  require_same_dtype(query, key);
  require_same_dtype(query, value);
  require_float(query.dtype);
  const auto require = [&](bool holds, const char* rule) {
    if (!holds)
      fail("query {}, key {} and value {} do not fit: {}", query.shape, key.shape, value.shape, rule);
  };
  require(std::min({query.rank(), key.rank(), value.rank()}) >= 2, "each must be [..., positions, features]");
  require(query.shape[-1] == key.shape[-1], "the query and the key must have as many features");
  require(key.shape[-2] == value.shape[-2], "the key and the value must have as many positions");
  Shape batch = attention_batch(query.shape);
  for (const TensorSpec* other : {&key, &value}) {
    const Shape theirs = attention_batch(other->shape);
    for (int axis = -1; -axis <= std::min(rank_of(batch), rank_of(theirs)); --axis)
      require(batch[axis] == theirs[axis] || batch[axis] == 1 || theirs[axis] == 1,
              "the batches must broadcast");
    batch = broadcast_shapes(batch, theirs);
  }
  return joined(dims_of(batch), {query.shape[-2], key.shape[-2]});
}

// Undefined if every query sees every key.
Tensor visible_keys(const AttentionOptions& options, const Shape& scores, Device device) {
  const Tensor& mask = options.mask;
  if (mask.defined() && mask.dtype() != DType::boolean)
    fail("the mask must be boolean, but is {}; use a comparison or cast", mask.dtype());
  if (mask.defined() && !broadcasts_to(mask.shape(), scores))
    fail("a mask of shape {} does not broadcast to [..., queries, keys], which is {}", mask.shape(), scores);
  if (!options.causal) return mask;
  const Tensor earlier = counting(scores[-1], device) <= expand_dims(counting(scores[-2], device), 1);
  return mask.defined() ? logical_and(mask, earlier) : earlier;
}

Tensor masked_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& visible) {
  Tensor scores = apply(MaskedMatMul{.zeros_absorb = false}, q, swap_axes(k, -1, -2));
  return apply(MaskedMatMul{}, softmax(where(visible, std::move(scores), -unbounded)), v);
}

// Four bands leave out three quarters of the scores that are hidden.
Tensor causal_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& visible) {
  const std::int64_t queries = q.dim(-2);
  const std::int64_t band = std::max(thresholds.most_unbanded_queries, divide_up(queries, 4));
  if (queries <= band) return masked_attention(q, k, v, visible);
  Tensors results;
  for (std::int64_t first = 0, last = band; first < queries; first = last, last += band) {
    results.push_back(masked_attention(slice(q, -2, first, last), slice(k, -2, 0, last),
                                       slice(v, -2, 0, last),
                                       slice(slice(visible, -2, first, last), -1, 0, last)));
  }
  return concat(results, -2);
}

}  // namespace
}  // namespace detail

Tensor attention(Operand query, Operand key, Operand value, const AttentionOptions& options) {
  using namespace detail;
  const Call call("attention", query, key, value);
  const TensorSpec& spec = spec_of(tensor_of(query));
  const Shape scores = checked_scores_shape(spec, spec_of(tensor_of(key)), spec_of(tensor_of(value)));
  const Tensor visible = visible_keys(options, scores, spec.device);
  const double scale = 1 / std::sqrt(std::max(static_cast<double>(spec.shape[-1]), 1.0));
  const Tensor q = widened(tensor_of(query)) * scale;
  const Tensor k = widened(tensor_of(key));
  const Tensor v = widened(tensor_of(value));
  if (!visible.defined())
    return call.result(narrowed(matmul(softmax(matmul(q, swap_axes(k, -1, -2))), v), spec.dtype));
  return call.result(
      narrowed((options.causal ? causal_attention : masked_attention)(q, k, v, visible), spec.dtype));
}

}  // namespace tape
