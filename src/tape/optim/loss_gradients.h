#pragma once

#include <functional>

#include "tape/autodiff/recorder.h"

namespace tape::detail {

struct LossGradients {
  Tensor loss;
  TensorList gradients;  // undefined for a variable that is frozen, unconnected or answered by rows
};

// May replace the gradients, as by the mean of several processes'.
using GradientSharing = std::function<void(TensorList& gradients, std::vector<RowGradient>& of_tables)>;

// `share` needs `by_rows`. Throws GradientError if some variables are trainable and the loss depends on none
// of them.
LossGradients loss_gradients(const std::function<Tensor()>& loss, const Variables& variables,
                             RowRequest* by_rows = nullptr, const GradientSharing& share = {});

}  // namespace tape::detail
