// Matrix products, attention and the determinant.
#include "tape/onnx/export/mapping.h"

namespace tape::detail::exporter {
namespace {

Value flipped(Value x) { return move_axes(x, x.rank() - 1, x.rank() - 2); }

// A weight of 0 stops NaN and inf in `values`. Where one of them is not stopped, the result is NaN.
Value masked_product(Value weights, Value values) {
  const Value is_finite = abs(values) < infinity;
  const Value reached = matmul(abs(weights), cast(logical_not(is_finite), values.dtype()));
  return where(0 < reached, not_a_number, matmul(weights, where(is_finite, values, 0)));
}

// The nodes are those of the plain ops that short attention is made of, so the keys may lie along the batch.
class AttentionUse {
 public:
  explicit AttentionUse(const OpUse& op) : op_(op), causal_(op.attributes.integer("causal") != 0) {
    if (op.attributes.integer("bias") != 0) bias_ = op[problem_size_++];
    if (op.attributes.integer("mask") != 0) mask_ = op[problem_size_++];
  }

  Value result() const { return times(weights(), op_[2]); }

  // The inputs go on with attention's two outputs, and the gradient of the first.
  Value gradient(std::size_t input) const {
    const Value g = op_[problem_size_ + 2];
    const Value p = weights();
    if (input == 2) return times(flipped(p), g);
    const Value of_scores = times_softmax_jacobian(matmul(g, flipped(op_[2])), p);
    return input == 0 ? times(of_scores, op_[1]) : input == 1 ? times(flipped(of_scores), op_[0]) : of_scores;
  }

 private:
  Value times(Value a, Value b) const {
    return causal_ || bias_ || mask_ ? masked_product(a, b) : matmul(a, b);
  }

  Value visible_keys() const {
    if (!causal_) return mask_;
    Value farthest = expand_dims(range(op_.graph, op_[0].dim(-2)), 1);
    if (const std::int64_t offset = op_.attributes.integer("causal_offset")) farthest = farthest + offset;
    const Value earlier = range(op_.graph, op_[1].dim(-2)) <= farthest;
    return mask_ ? mask_ & earlier : earlier;
  }

  Value weights() const {
    Value scores = matmul(op_[0], flipped(op_[1]));
    if (bias_) scores = scores + bias_;
    const Value visible = visible_keys();
    return visible ? where(visible, softmax(where(visible, scores, -infinity)), 0) : softmax(scores);
  }

  const OpUse& op_;
  bool causal_;
  Value bias_, mask_;
  std::size_t problem_size_ = 3;
};

Value write_attention(const OpUse& op) {
  return op.output == 0 ? AttentionUse(op).result() : op.refuse("its notes are for its own gradient");
}

Value write_attention_grad(const OpUse& op) {
  auto wanted = static_cast<std::uint64_t>(op.attributes.integer("wanted"));
  for (std::uint32_t earlier = 0; earlier < op.output; ++earlier) wanted &= wanted - 1;
  const Value gradient = AttentionUse(op).gradient(std::countr_zero(wanted));
  Dims shared;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (gradient.dim(axis) != op.result.shape[axis]) shared.push_back(axis);
  }
  return reduce("ReduceSum", gradient, shared);
}

Value write_masked_matmul(const OpUse& op) {
  return op.attributes.integer("zeros_absorb") != 0 ? masked_product(op[0], op[1]) : matmul(op[0], op[1]);
}

}  // namespace

std::span<const Mapping> product_mappings() {
  static constexpr Mapping table[] = {
      {"matmul", [](const OpUse& op) { return matmul(op[0], op[1]); }},
      {"masked_matmul", write_masked_matmul},
      {"attention", write_attention},
      {"attention_grad", write_attention_grad},
      {"det", [](const OpUse& op) { return node_of("Det", {op[0]}, op.result.shape); }},
  };
  return table;
}

}  // namespace tape::detail::exporter
