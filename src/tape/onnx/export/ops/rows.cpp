// The ops on the last axis: softmax, normalisation and cross entropy.
#include "tape/onnx/export/mapping.h"

namespace tape::detail::exporter {
namespace {

Value row_sum(Value x) { return reduce("ReduceSum", x, {-1}); }
Value row_mean(Value x) { return reduce("ReduceMean", x, {-1}); }

// ONNX's softmax gives NaN for a row of -inf.
Value unless_masked(std::string_view type, Value x, double masked) {
  const Value largest =
      maximum(reduce("ReduceMax", x, {-1}), row_sum(x));  // only the sum is sure to keep NaN
  return where(equal(largest, -infinity), masked, node_of(type, {x}, x.shape()));
}

Value log_softmax(Value x) { return unless_masked("LogSoftmax", x, -infinity); }

struct Normalized {
  Normalized(Value x, double epsilon, bool centers) {
    const Value centered = centers ? x - row_mean(x) : x;
    scale = pointwise("Reciprocal", {pointwise("Sqrt", {row_mean(centered * centered) + epsilon})});
    rows = centered * scale;
  }

  Value scale, rows;
};

Value write_normalize(const OpUse& op) {
  const Value x = op[0];
  const double epsilon = op.attributes.real("epsilon");
  // The standard op takes its statistics in float32.
  if (x.dtype() != DType::float32 || x.dim(-1) == 0) return Normalized(x, epsilon, true).rows;
  return node_of("LayerNormalization", {x, filled(op.graph, 1, x.dtype(), {x.dim(-1)})}, x.shape(),
                 {{"epsilon", static_cast<float>(epsilon)}});
}

template <bool centers>
Value write_normalize_grad(const OpUse& op) {
  const Value g = op[0];
  const Normalized y(op[1], op.attributes.real("epsilon"), centers);
  return chain((centers ? g - row_mean(g) : g) - chain(y.rows, row_mean(chain(g, y.rows))), y.scale);
}

Value write_cross_entropy(const OpUse& op) {
  return reshape(-gather_elements(log_softmax(op[0]), expand_dims(op[1], -1), op[1].rank()), op.result.shape);
}

Value write_cross_entropy_grad(const OpUse& op) {
  const Value is_label = equal(expand_dims(cast(op[1], DType::int64), -1), range(op.graph, op[0].dim(-1)));
  const Value p = softmax(op[0]);
  // The others' sum is 1 - p, without its cancellation.
  return chain(expand_dims(op[2], -1),
               where(is_label & (0.5 < p), -row_sum(where(is_label, 0, p)), p - cast(is_label, p.dtype())));
}

}  // namespace

Value softmax(Value x) { return unless_masked("Softmax", x, 0); }

Value times_softmax_jacobian(Value vector, Value probabilities) {
  return chain(probabilities, vector - row_sum(chain(vector, probabilities)));
}

std::span<const Mapping> row_mappings() {
  static constexpr Mapping table[] = {
      {"softmax", [](const OpUse& op) { return softmax(op[0]); }},
      {"softmax_grad", [](const OpUse& op) { return times_softmax_jacobian(op[0], op[1]); }},
      {"log_softmax", [](const OpUse& op) { return log_softmax(op[0]); }},
      {"log_softmax_grad", [](const OpUse& op) { return op[0] - chain(exp(op[1]), row_sum(op[0])); }},
      {"logsumexp", [](const OpUse& op) { return reduce("ReduceLogSumExp", op[0], {-1}, false); }},
      {"normalize", write_normalize},
      {"normalize_grad", write_normalize_grad<true>},
      {"rms_normalize",
       [](const OpUse& op) { return Normalized(op[0], op.attributes.real("epsilon"), false).rows; }},
      {"rms_normalize_grad", write_normalize_grad<false>},
      {"softmax_cross_entropy", write_cross_entropy},
      {"cross_entropy_grad", write_cross_entropy_grad},
  };
  return table;
}

}  // namespace tape::detail::exporter
