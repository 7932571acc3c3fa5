#include <cmath>
#include <stdexcept>

#include "support/checks.h"

namespace {

Tensor rosenbrock(const Tensor& p) {
  const Tensor x = slice(p, 0, 0, -1);
  return sum(square(1 - x) + 100 * square(slice(p, 0, 1, p.size()) - square(x)));
}

}  // namespace

TEST_CASE("L-BFGS finds the minimum of Rosenbrock's function in few evaluations", "[optim][lbfgs]") {
  Variable p(tensor<double>({-1.2, 1}));
  int evaluations = 0;
  const Tensor loss = optim::Lbfgs({p}).minimize([&] { return ++evaluations, rosenbrock(p); });
  CHECK(near(p, {1, 1}, 1e-8));
  CHECK(same(loss, rosenbrock(p)));
  CHECK(evaluations < 70);

  Variable long_chain(full({20}, -1, DType::float64));
  optim::Lbfgs({long_chain}, {.max_iterations = 400}).minimize([&] { return rosenbrock(long_chain); });
  CHECK(near(long_chain, Values(20, 1), 1e-7));
}

TEST_CASE("L-BFGS does not depend on the scale of the loss or of the variables", "[optim][lbfgs]") {
  for (const double height : {1e-30, 1.0, 1e30}) {
    for (const double width : {1e-8, 1e8}) {
      INFO(height << ' ' << width);
      Variable p(tensor<double>({-1.2, 1}) * width);
      optim::Lbfgs({p}, {.tolerance = 0}).minimize([&] { return height * rosenbrock(p / width); });
      CHECK(near(p / width, {1, 1}, 1e-6));
    }
  }
}

TEST_CASE("L-BFGS moves variables of mixed shapes and dtypes, and skips the idle ones", "[optim][lbfgs]") {
  Variable matrix(zeros({2, 2})), half(zeros({}, DType::float16)), none(zeros({0}));
  Variable frozen(tensor(2), {.trainable = false}), unconnected(tensor(7));
  optim::Lbfgs({matrix, half, none, frozen, unconnected}).minimize([&] {
    return sum(square(matrix - tensor({{1, 2}, {3, 4}}))) + square(cast(half, DType::float32) - frozen) +
           sum(none);
  });
  CHECK(near(matrix, {1, 2, 3, 4}, 1e-3));
  CHECK(near(half, {2}, 2e-3));
  CHECK(near(frozen, {2}, 0));
  CHECK(near(unconnected, {7}, 0));
  CHECK(near(optim::Lbfgs({frozen}).minimize([&] { return square(frozen); }), {4}, 0));
}

TEST_CASE("L-BFGS backs away from NaN, and stops where no step helps", "[optim][lbfgs]") {
  Variable x(tensor<double>(0.3));
  optim::Lbfgs({x}).minimize([&] { return 100 * x - log(x); });
  CHECK(near(x, {0.01}, 1e-9));

  const Tensor loss =
      optim::Lbfgs({x}, {.max_iterations = 1000000}).minimize([&] { return abs(x - 0.7) + 1; });
  CHECK(near(x, {0.7}, 1e-9));
  CHECK(same(loss, abs(x - 0.7) + 1));
}

TEST_CASE("L-BFGS keeps to its limits", "[optim][lbfgs]") {
  Variable p(tensor<double>({-1.2, 1}));
  const auto loss = [&] { return rosenbrock(p); };
  CHECK(near(optim::Lbfgs({p}, {.max_iterations = 0}).minimize(loss), {24.2}));
  CHECK(near(optim::Lbfgs({p}, {.tolerance = 216}).minimize(loss), {24.2}));
  const auto after_two = optim::Lbfgs({p}, {.max_iterations = 2}).minimize(loss).item<double>();
  CHECK((after_two > 0.1 && after_two < 24));
}

TEST_CASE("a failed L-BFGS run changes nothing, and none is recorded", "[optim][lbfgs]") {
  Variable p(tensor<double>({-1.2, 1}));
  optim::Lbfgs optimizer({p});
  int calls = 0;
  const auto failing = [&] { return ++calls == 9 ? throw std::out_of_range("mine") : rosenbrock(p); };
  CHECK(throws<std::out_of_range>([&] { return optimizer.minimize(failing); }, {"mine"}));
  CHECK(throws<GradientError>([&] { return optimizer.minimize([] { return tensor(1); }); }, {"minimize"}));
  CHECK(throws<InvalidArgument>([&] { return optimizer.minimize([&] { return square(p); }); },
                                {"minimize", "[2]"}));
  CHECK(throws<NumericsError>([&] { return optimizer.minimize([&] { return sum(log(p)); }); }, {"finite"}));
  CHECK(throws<InvalidArgument>([&] { return optimizer.minimize({}); }, {"empty"}));
  CHECK(throws<InvalidArgument>([&] { return optimizer.minimize([&] { return matmul(p, 1); }); },
                                {"matmul:", __FILE__}));
  CHECK(near(p, {-1.2, 1}, 0));

  const GradientTape tape;
  const Tensor loss = optimizer.minimize([&] { return rosenbrock(p); });
  CHECK(tape.recorded_ops() == 0);
}

TEST_CASE("L-BFGS refuses bad variables and options", "[optim][lbfgs]") {
  const Variable x(tensor(1));
  CHECK(throws<InvalidArgument>([] { return optim::Lbfgs(Variables{}); }, {"Lbfgs", "empty"}));
  CHECK(throws<InvalidArgument>([&] { return optim::Lbfgs({x, x}); }, {"twice"}));
  CHECK(
      throws<InvalidArgument>([&] { return optim::Lbfgs({x}, {.max_iterations = -1}); }, {"max_iterations"}));
  CHECK(throws<InvalidArgument>([&] { return optim::Lbfgs({x}, {.history = 0}); }, {"history"}));
  CHECK(
      throws<InvalidArgument>([&] { return optim::Lbfgs({x}, {.tolerance = not_a_number}); }, {"tolerance"}));
}

TEST_CASE("Lbfgs reports why it stopped") {
  Variable w(tensor<double>({-1.2, 1}));
  int calls = 0;
  const auto valley = [&] { return ++calls, 100 * square(w[1] - square(w[0])) + square(1 - w[0]); };
  optim::Lbfgs hasty({w}, {.max_iterations = 2}), patient({w});
  CHECK(!hasty.report().converged);
  hasty.minimize(valley);
  CHECK((!hasty.report().converged && !hasty.report().stalled && hasty.report().iterations == 2));
  CHECK(hasty.report().evaluations == calls);
  patient.minimize(valley);
  CHECK((patient.report().converged && patient.report().largest_gradient <= 1e-9));
  hasty.minimize(valley);
  CHECK((hasty.report().converged && hasty.report().iterations == 0));
  // The gradient points the wrong way.
  patient.minimize([&] { return sum(2 * stop_gradient(w) - w); });
  CHECK((patient.report().stalled && !patient.report().converged));
}
