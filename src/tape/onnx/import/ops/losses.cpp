#include "tape/onnx/import/op.h"

namespace tape::detail::importer {
namespace {

class ClassLoss {
 public:
  explicit ClassLoss(NodeReader& node) : reduction_(node.choice("reduction", {"mean", "sum", "none"})) {
    if (const auto* label = node.find<std::int64_t>("ignore_index")) ignored_label_ = *label;
  }

  // The classes are on axis 1. Input 1 has the labels, and input 2 may have a weight for each class.
  Tensor operator()(const Tensor& log_probabilities, const Arguments& in) const {
    require_index(in[1].dtype());
    const Tensor given = expand_dims(cast(in[1], DType::int64), 1);
    if (log_probabilities.rank() < 2 || given.shape() != with_extent(log_probabilities.shape(), 1, 1))
      fail("labels of shape {} do not fit scores of shape {}", in[1].shape(), log_probabilities.shape());
    if (in.has(2)) require_same_shape(in[2].shape(), {log_probabilities.dim(1)});
    const Tensor counts =
        ignored_label_ ? not_equal(given, *ignored_label_) : ones(given.shape(), DType::boolean);
    const Tensor labels = where(counts, given, 0);
    const Tensor weights =
        in.has(2) ? where(counts, gather(in[2], labels), 0) : cast(counts, log_probabilities.dtype());
    const Tensor losses = where(counts, -take_along_axis(log_probabilities, labels, 1) * weights, 0);
    if (reduction_ == "none") return squeeze(losses, 1);
    return reduction_ == "sum" ? sum(losses) : sum(losses) / sum(weights);
  }

 private:
  std::string_view reduction_;
  std::optional<std::int64_t> ignored_label_;
};

Kernel build_likelihood_loss(NodeReader& node) {
  return [loss = ClassLoss(node)](Arguments& in) { return loss(in[0], in); };
}

Kernel build_cross_entropy_loss(NodeReader& node) {
  return [loss = ClassLoss(node)](Arguments& in) {
    const Tensor log_probabilities = log_softmax(in[0], 1);
    return Tensors{loss(log_probabilities, in), log_probabilities};
  };
}

}  // namespace

std::span<const OpSpec> loss_ops() {
  static constexpr OpSpec table[] = {
      {"NegativeLogLikelihoodLoss", "xx|f", OpKind::composite, build_likelihood_loss},
      {"SoftmaxCrossEntropyLoss", "xx|f", OpKind::composite, build_cross_entropy_loss, 2},
  };
  return table;
}

}  // namespace tape::detail::importer
