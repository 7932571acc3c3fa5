#include "tape/optim/loss_gradients.h"

#include "tape/core/fail.h"
#include "tape/dispatch/call.h"

namespace tape::detail {

LossGradients loss_gradients(const std::function<Tensor()>& loss, const Variables& variables,
                             RowRequest* by_rows, const GradientSharing& share) {
  if (!loss) fail("minimize: the loss function is empty");
  GradientTape tape({.watch_accessed_variables = false});
  SmallVector<Source, 8> sources;
  for (const Variable& variable : variables) {
    sources.push_back(variable);
    if (variable.trainable()) tape.watch(variable);
  }
  const Source target(loss());
  const Call call("minimize");
  TensorList gradients = recorder_of(tape).gradients({.targets = {&target, 1},
                                                      .sources = span_of(sources),
                                                      .unconnected = Unconnected::none,
                                                      .by_rows = by_rows});
  if (share) share(gradients, by_rows->answers);
  if (std::ranges::none_of(gradients, &Tensor::defined) && (by_rows == nullptr || by_rows->answers.empty()) &&
      std::ranges::any_of(variables, &Variable::trainable)) {
    fail<GradientError>(
        "the loss depends on none of the optimizer's trainable variables; compute it from them inside the "
        "function");
  }
  return {target.tensor, std::move(gradients)};
}

}  // namespace tape::detail
