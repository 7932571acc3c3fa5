#include "tape/api/lbfgs.h"

#include <cmath>
#include <deque>

#include "ops/support.h"
#include "tape/dispatch/state.h"
#include "tape/optim/line_search.h"
#include "tape/optim/loss_gradients.h"
#include "tape/optim/optimizer_core.h"

namespace tape {
namespace detail {
namespace {

double inner_product(const Tensor& a, const Tensor& b) { return sum(a * b).item<double>(); }

// The loss as a function of one float64 vector, which holds all the variables that are trainable.
class FlatProblem : Pinned {
 public:
  struct Point {
    Tensor position, gradient, loss;
    double value;
  };

  FlatProblem(const Variables& variables, const std::function<Tensor()>& loss) : loss_(loss) {
    for (const Variable& variable : variables) {
      if (!variable.trainable()) continue;
      variables_.push_back(variable);
      first_values_.add(variable, read_state(variable, Reading::snapshot));
    }
  }
  // Cannot fail, so it is safe while an exception is on its way.
  void restore() { first_values_.commit(); }
  int evaluations() const { return evaluations_; }

  // The loss where the variables are now.
  Point evaluate() {
    ++evaluations_;
    const LossGradients result = [&] {
      const UserCode user_code;
      return loss_gradients(loss_, variables_);
    }();
    if (result.loss.size() != 1)
      fail("the loss must have one element, but has shape {}", result.loss.shape());
    Tensors values, gradients;
    for (std::size_t i = 0; i < variables_.size(); ++i) {
      values.push_back(variables_[i].value());
      gradients.push_back(result.gradients[i].defined() ? result.gradients[i] : zeros_like(values[i]));
    }
    return {flattened(values), flattened(gradients), result.loss, result.loss.item<double>()};
  }

  void move_to(const Tensor& position) {
    std::int64_t start = 0;
    for (Variable& variable : variables_) {
      const std::int64_t size = element_count(variable.shape());
      const Tensor part = reshape(slice(position, 0, start, start + size), variable.shape());
      variable.assign(cast(part, variable.dtype()).to(variable.device()));
      start += size;
    }
  }

 private:
  static Tensor flattened(Tensors parts) {
    if (parts.empty()) return zeros({0}, DType::float64);
    for (Tensor& part : parts)
      part = reshape(cast(part, DType::float64), {part.size()}).to(parts[0].device());
    return concat(parts, 0);
  }

  const std::function<Tensor()>& loss_;
  Variables variables_;
  StateWrites first_values_;
  int evaluations_ = 0;
};

// The latest steps, and the changes of the gradient over them.
class InverseHessian {
 public:
  explicit InverseHessian(int capacity) : capacity_(capacity) {}

  bool empty() const { return pairs_.empty(); }
  void clear() { pairs_.clear(); }

  // A step with no positive curvature is left out, or the next direction could lead uphill.
  void remember(Tensor step, Tensor change) {
    const double curvature = inner_product(step, change);
    const double scale = curvature / inner_product(change, change);
    if (!std::isfinite(scale) || scale <= 0) return;
    if (pairs_.size() == capacity_) pairs_.pop_front();
    pairs_.push_back({std::move(step), std::move(change), curvature, scale});
  }

  // The two-loop recursion.
  Tensor times(Tensor vector) const {
    if (empty()) return vector;
    std::vector<double> weights(pairs_.size());
    for (std::size_t i = pairs_.size(); i-- > 0;) {
      weights[i] = inner_product(pairs_[i].step, vector) / pairs_[i].curvature;
      vector -= pairs_[i].change * weights[i];
    }
    vector *= pairs_.back().scale;
    for (std::size_t i = 0; i < pairs_.size(); ++i)
      vector += pairs_[i].step * (weights[i] - inner_product(pairs_[i].change, vector) / pairs_[i].curvature);
    return vector;
  }

 private:
  struct Pair {
    Tensor step, change;
    double curvature, scale;
  };
  std::size_t capacity_;
  std::deque<Pair> pairs_;
};

// Moves `point` downhill along `direction`, if it can. The variables are left at the last trial.
bool descend_along(const Tensor& direction, FlatProblem& problem, FlatProblem::Point& point) {
  const LinePoint start{0, point.value, inner_product(point.gradient, direction)};
  if (!std::isfinite(start.slope) || start.slope >= 0) return false;
  FlatProblem::Point trial;
  double trial_step = 0;
  const auto evaluate = [&](double step) {
    problem.move_to(point.position + direction * step);
    trial = problem.evaluate();
    trial_step = step;
    return LinePoint{step, trial.value, inner_product(trial.gradient, direction)};
  };
  const double step = wolfe_search(evaluate, start, 1).step;
  if (step == 0) return false;
  if (step != trial_step) evaluate(step);
  point = std::move(trial);
  return true;
}

Tensor run_lbfgs(FlatProblem& problem, const optim::LbfgsOptions& options, optim::LbfgsReport& report) {
  FlatProblem::Point point = problem.evaluate();
  if (!std::isfinite(point.value) || !all_finite(point.gradient))
    fail<NumericsError>("the loss, {}, and its gradient must be finite at the start", point.value);
  InverseHessian inverse_hessian(options.history);
  for (;; ++report.iterations) {
    report.largest_gradient = std::max(max(abs(point.gradient)).item<double>(), 0.0);
    report.converged = report.largest_gradient <= options.tolerance;
    if (report.converged || report.iterations == options.max_iterations) break;
    const FlatProblem::Point before = point;
    if (inverse_hessian.empty() || !descend_along(-inverse_hessian.times(point.gradient), problem, point)) {
      inverse_hessian.clear();
      report.stalled = !descend_along(point.gradient / -norm(point.gradient), problem, point);
      if (report.stalled) break;
    }
    inverse_hessian.remember(point.position - before.position, point.gradient - before.gradient);
  }
  problem.move_to(point.position);
  report.evaluations = problem.evaluations();
  return point.loss;
}

}  // namespace
}  // namespace detail

optim::Lbfgs::Lbfgs(Variables variables, LbfgsOptions options)
    : variables_(std::move(variables)), options_(options) {
  using namespace detail;
  const Call call("Lbfgs");
  check_optimized(variables_);
  check_setting("max_iterations", options.max_iterations, 0, unbounded);
  check_setting("history", options.history, 1, unbounded);
  check_setting("tolerance", options.tolerance, 0, unbounded);
}

Tensor optim::Lbfgs::minimize(const std::function<Tensor()>& loss) {
  using namespace detail;
  const Call call("minimize");
  const NoRecording unrecorded;
  FlatProblem problem(variables_, loss);
  try {
    LbfgsReport report;
    Tensor last_loss = run_lbfgs(problem, options_, report);
    report_ = report;
    return last_loss;
  } catch (...) {
    problem.restore();
    throw;
  }
}

}  // namespace tape
