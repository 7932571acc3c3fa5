#pragma once

#include <functional>

#include "tape/autodiff/recorder.h"

namespace tape::detail {

struct LossGradients {
  Tensor loss;
  TensorList gradients;  // undefined for a variable that is frozen, unconnected or answered by rows
};

// Throws GradientError if some variables are trainable and the loss depends on none of them.
LossGradients loss_gradients(const std::function<Tensor()>& loss, const Variables& variables,
                             RowRequest* by_rows = nullptr);

}  // namespace tape::detail
