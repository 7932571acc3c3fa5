#include <cmath>

#include "ops/elementwise.h"
#include "ops/rowwise.h"
#include "ops/shortcuts.h"

namespace tape {
namespace detail {
namespace {

// g (softmax(logits) - one_hot(ids)), of the logits, the ids and g.
struct CrossEntropyGrad : Rowwise<RowOp::cross_entropy_grad> {
  static constexpr const char* name = "cross_entropy_grad";
  static constexpr Saves saves = saves_inputs;

  static void vjp(Pullback& pull) {
    const Tensor v = pull.take_gradient();
    if (pull.needs(0)) {
      const Tensor p = softmax(pull.input(0));
      const Tensor relative = relative_to_leader(v, p > std::exp(leading_log_probability));
      pull.add(0, times_softmax_jacobian(chain(relative, expand_dims(pull.input(2), -1)), p));
    }
    if (pull.needs(2)) {
      const Tensor slopes =
          apply(CrossEntropyGrad{}, pull.input(0), pull.input(1), constant(1, pull.input_spec(2)));
      pull.add(2, sum(chain(v, slopes), -1));
    }
  }
};

// Of logits and class ids.
struct CrossEntropy : Rowwise<RowOp::cross_entropy> {
  static constexpr const char* name = "softmax_cross_entropy";
  static constexpr Saves saves = saves_inputs;

  static Structure structure() { return {.checks_indices = true}; }
  static TensorSpec infer(Inputs in) {
    TensorSpec spec = Rowwise::infer(in);
    if (!is_index(in[1].dtype))
      fail("class ids must be int32 or int64, but got {}; convert with cast", in[1].dtype);
    if (in[1].shape != spec.shape)
      fail("logits of shape {} need class ids of shape {}, but got {}", in[0].shape, spec.shape, in[1].shape);
    return spec;
  }
  static void vjp(Pullback& pull) {
    pull.add(0, apply(CrossEntropyGrad{}, pull.input(0), pull.input(1), pull.take_gradient()));
  }
};

struct SigmoidCrossEntropy : Elementwise<ElementOp::sigmoid_cross_entropy> {
  static constexpr Saves saves = saves_inputs;

  static TensorSpec infer(Inputs in) {
    require_same_shape(in[0].shape, in[1].shape);
    return Elementwise::infer(in);
  }
  static constexpr auto batch = batch_as_leading_axis;
  static Tensor times_partial(std::size_t input, Tensor g, const SavedValues& v) {
    if (input == 1) return -chain(std::move(g), v.input(0));
    return in_compute_dtype(by_logits, std::move(g), v.input(0), v.input(1));
  }
  // sigmoid(x) - label would cancel where a label of 1 is predicted well.
  static Tensor by_logits(Tensor g, const Tensor& logits, const Tensor& labels) {
    return chain(std::move(g), (1 - labels) * sigmoid(logits) - labels * sigmoid(-logits));
  }
};

}  // namespace
}  // namespace detail

Tensor softmax_cross_entropy(Operand logits, Operand labels) {
  using namespace detail;
  const Call call(CrossEntropy::name, logits, labels);
  const Tensor& scores = tensor_of(logits);
  const Tensor& truth = tensor_or(labels, DType::int64, scores.device());
  if (!is_float(truth.dtype()))
    return call.result(narrowed(apply(CrossEntropy{}, widened(scores), truth), scores.dtype()));
  require_same_dtype(spec_of(scores), spec_of(truth));
  if (truth.shape() != scores.shape()) {
    fail("float labels are probabilities, so shapes {} and {} must be equal; class ids are int32 or int64",
         scores.shape(), truth.shape());
  }
  return call.result(
      narrowed(0 - sum(chain(widened(truth), log_softmax(widened(scores))), -1), scores.dtype()));
}

Tensor cross_entropy(Operand logits, Operand labels, CrossEntropyOptions options) {
  using namespace detail;
  const Call call("cross_entropy", logits, labels);
  const double smoothing = options.label_smoothing;
  if (std::isnan(smoothing) || smoothing < 0 || smoothing > 1)
    fail("label_smoothing is {}, but must be in [0, 1]", smoothing);
  const TensorSpec& spec = spec_of(tensor_of(logits));
  Tensor truth = tensor_or(labels, DType::int64, spec.device);
  require_float(spec.dtype);
  if (is_float(truth.dtype())) require_same_dtype(spec, spec_of(truth));
  Tensor ignored;
  if (options.ignored_class) {
    if (!is_index(truth.dtype()))
      fail("an ignored_class needs int32 or int64 class ids, but the labels are {}", truth.dtype());
    ignored = cast(truth, DType::int64) == *options.ignored_class;
    truth = where(ignored, 0, truth);
  }
  const Tensor scores = widened(tensor_of(logits));
  Tensor losses = softmax_cross_entropy(scores, widened(truth));
  if (smoothing > 0)
    losses = chain(std::move(losses), 1 - smoothing) - mean(log_softmax(scores), -1) * smoothing;
  if (ignored.defined()) losses = where(ignored, 0, std::move(losses));
  return call.result(narrowed(std::move(losses), spec.dtype));
}

Tensor sigmoid_cross_entropy(Operand logits, Operand labels) {
  return detail::call_elementwise(detail::SigmoidCrossEntropy{}, logits, labels);
}

Tensor mean_squared_error(Operand predictions, Operand targets) {
  using namespace detail;
  const Call call("mean_squared_error", predictions, targets);
  const TensorSpec& spec = spec_of(tensor_of(Access::is_number(predictions) ? targets : predictions));
  const Tensor a = widened_beside(spec, predictions);
  const Tensor b = widened_beside(spec, targets);
  require_same_shape(a.shape(), b.shape());
  return call.result(narrowed(mean_square(a - b, Axes::all(), false), spec.dtype));
}

}  // namespace tape
