#pragma once

#include <functional>

#include "tape/api/variable.h"

namespace tape::optim {

struct LbfgsOptions {
  int max_iterations = 100;
  int history = 10;         ///< how many past steps shape the next one
  double tolerance = 1e-9;  ///< on the gradient's largest element
};

struct LbfgsReport {
  bool converged = false;  ///< no element of the gradient is above the tolerance
  int iterations = 0;      ///< the steps that it took
  bool stalled = false;    ///< no step lowered the loss: rounding has taken over, or the gradient is wrong
  int evaluations = 0;     ///< of the loss and its gradient
  double largest_gradient = 0;
};

/// Limited-memory BFGS with a strong Wolfe line search, for a smooth loss that is the same at every call.
class Lbfgs {
 public:
  explicit Lbfgs(Variables variables, LbfgsOptions options = {});

  /// Runs until no element of the gradient is above the tolerance, no step lowers the loss, or the iterations
  /// are spent, and returns the last loss. Variables that are not trainable, or that the loss does not depend
  /// on, are skipped; if it depends on none, this throws GradientError. If anything throws, the variables get
  /// their first values back. Each call starts with no history.
  Tensor minimize(const std::function<Tensor()>& loss);

  const Variables& variables() const { return variables_; }
  /// Of the last minimize() that returned.
  LbfgsReport report() const { return report_; }

 private:
  Variables variables_;
  LbfgsOptions options_;
  LbfgsReport report_;
};

}  // namespace tape::optim
