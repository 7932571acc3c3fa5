#include <cmath>

#include "support/checks.h"

namespace {

using MakeOptimizer = std::function<optim::Optimizer(const Variables&)>;
// Updates one weight and its two moments. Steps count from 1.
using PlainRule = std::function<void(double& w, double g, double& m, double& v, int step)>;

void check_against(const MakeOptimizer& make, const PlainRule& rule) {
  constexpr std::size_t count = 37;  // whole vectors and a tail
  for (const DType dtype : {DType::float64, DType::float32}) {
    Rng rng(3);
    const Variable w(rng.normal({count}, dtype));
    optim::Optimizer optimizer = make({w});
    Values expected = w.value().to_vector<double>();
    Values first(count);
    Values second(count);
    for (int step = 1; step <= 6; ++step) {
      const Tensor gradient = rng.normal({count, 2}, dtype);
      const Tensor strided = transpose(gradient)[1];
      optimizer.apply({strided});
      const Values g = strided.to_vector<double>();
      for (std::size_t i = 0; i < count; ++i) rule(expected[i], g[i], first[i], second[i], step);
      CHECK(near(w, expected, dtype == DType::float64 ? 1e-13 : 1e-5));
    }
  }
}

std::vector<MakeOptimizer> each_optimizer() {
  return {[](const Variables& v) { return optim::Sgd(v, {.learning_rate = 0.1}); },
          [](const Variables& v) { return optim::Sgd(v, {.learning_rate = 0.1, .momentum = 0.9}); },
          [](const Variables& v) { return optim::Adam(v, {.learning_rate = 0.1}); },
          [](const Variables& v) { return optim::RmsProp(v); }};
}

void check_unchanged(const optim::Optimizer& optimizer, const NamedTensors& before) {
  for (const auto& [name, value] : optimizer.state()) CHECK(same(value, before.at(name)));
}

}  // namespace

TEST_CASE("Sgd follows PyTorch's rule") {
  for (const optim::SgdOptions& o : std::vector<optim::SgdOptions>{
           {}, {0.1, 0, false, 0.2}, {0.1, 0.9, false, 0.01}, {0.1, 0.8, true, 0.01}}) {
    check_against([&](const Variables& variables) { return optim::Sgd(variables, o); },
                  [&](double& w, double g, double& velocity, double&, int step) {
                    g += o.weight_decay * w;
                    if (o.momentum != 0) {
                      velocity = step == 1 ? g : o.momentum * velocity + g;
                      g = o.nesterov ? g + o.momentum * velocity : velocity;
                    }
                    w -= o.learning_rate * g;
                  });
  }
}

TEST_CASE("Adam follows PyTorch's rule for AdamW") {
  for (const optim::AdamOptions& o :
       std::vector<optim::AdamOptions>{{}, {0.1, 0.5, 0.7, 0.1, 0.3}, {0.1, 0, 0}}) {
    check_against([&](const Variables& variables) { return optim::Adam(variables, o); },
                  [&](double& w, double g, double& m, double& v, int step) {
                    w -= o.learning_rate * o.weight_decay * w;
                    m = o.beta1 * m + (1 - o.beta1) * g;
                    v = o.beta2 * v + (1 - o.beta2) * g * g;
                    w -= o.learning_rate * m / (1 - std::pow(o.beta1, step)) /
                         (std::sqrt(v / (1 - std::pow(o.beta2, step))) + o.epsilon);
                  });
  }
}

TEST_CASE("RmsProp follows PyTorch's rule") {
  for (const optim::RmsPropOptions& o : std::vector<optim::RmsPropOptions>{{}, {0.1, 0.5, 0.1}}) {
    check_against([&](const Variables& variables) { return optim::RmsProp(variables, o); },
                  [&](double& w, double g, double&, double& v, int) {
                    v = o.decay * v + (1 - o.decay) * g * g;
                    w -= o.learning_rate * g / (std::sqrt(v) + o.epsilon);
                  });
  }
}

TEST_CASE("a 16-bit variable steps in float32 and rounds once") {
  for (const MakeOptimizer& make : each_optimizer()) {
    for (const DType dtype : {DType::float16, DType::bfloat16}) {
      Rng rng(4);
      const Variable narrow(rng.normal({20}, dtype));
      Variable wide(zeros({20}));
      optim::Optimizer narrow_optimizer = make({narrow});
      optim::Optimizer wide_optimizer = make({wide});
      for (int step = 0; step < 3; ++step) {
        const Tensor gradient = rng.normal({20}, dtype) * 1e-4;  // its square is 0 in float16
        wide.assign(cast(narrow, DType::float32));
        narrow_optimizer.apply({gradient});
        wide_optimizer.apply({cast(gradient, DType::float32)});
        CHECK(same(narrow, cast(wide, dtype)));
      }
    }
  }
}

TEST_CASE("a step is all or nothing") {
  for (const MakeOptimizer& make : each_optimizer()) {
    const Variable a(ones({2}));
    const Variable b(ones({3}));
    optim::Optimizer optimizer = make({a, b});
    const NamedTensors before = optimizer.state();
    CHECK(throws<InvalidArgument>([&] { optimizer.apply({ones({2})}); }, {"1 gradients", "2 variables"}));
    CHECK(throws<InvalidArgument>([&] { optimizer.apply({ones({2}), ones({1})}); }, {"[1]", "[3]"}));
    CHECK(throws<InvalidArgument>([&] { optimizer.apply({ones({2}), ones({3}, DType::float64)}); }));
    CHECK(throws<GradientError>([&] { return optimizer.minimize([] { return tensor(1); }); }));
    CHECK(near(a, {1, 1}, 0));
    check_unchanged(optimizer, before);
  }
}

TEST_CASE("a step skips frozen, unconnected and undefined entries, and spares snapshots") {
  const Variable used(tensor(3));
  const Variable unused(tensor(3));
  Variable frozen(tensor(3));
  optim::Sgd sgd({used, unused, frozen}, {.learning_rate = 0.5, .weight_decay = 0.5});
  frozen.set_trainable(false);
  const Tensor snapshot = used;
  CHECK(near(sgd.minimize([&] { return used * frozen; }), {9}));
  sgd.apply({Tensor(), Tensor(), tensor(1)});
  CHECK(near(stack({used, unused, frozen, snapshot}), {0.75, 3, 3, 3}));
}

TEST_CASE("an optimizer's state carries a run on bit for bit") {
  for (const MakeOptimizer& make : each_optimizer()) {
    const Variable first(tensor({1, -2, 3}));
    optim::Optimizer original = make({first});
    const auto step = [](optim::Optimizer& optimizer) {
      optimizer.minimize([&] { return sum(cosh(optimizer.variables()[0])); });
    };
    step(original);
    original.set_learning_rate(0.03);
    const Variable second(first.value());
    const NamedTensors saved = original.state();
    for (int i = 0; i < 3; ++i) step(original);

    optim::Optimizer resumed = make({second});
    resumed.load_state(saved);
    for (int i = 0; i < 3; ++i) step(resumed);
    CHECK(same(first, second));
    check_unchanged(resumed, original.state());
  }
}

TEST_CASE("loading an optimizer's state lists every problem, and changes nothing") {
  optim::Adam adam({Variable(ones({2}))});
  const NamedTensors before = adam.state();
  NamedTensors state = before;
  state["learning_rate"] = tensor<double>(0.5);
  state.erase("0/steps");
  state["0/first_moment"] = ones({3});
  state["stranger"] = ones({});
  CHECK(throws<InvalidArgument>([&] { adam.load_state(state); }, {"0/steps", "0/first_moment", "stranger"}));
  check_unchanged(adam, before);
}

TEST_CASE("optimizers refuse bad variables and settings") {
  const Variable w(ones({2}));
  CHECK(throws<InvalidArgument>([] { return optim::RmsProp(Variables{}); }, {"RmsProp", "empty"}));
  CHECK(throws<InvalidArgument>([&] { return optim::Adam({w, w}); }, {"twice"}));
  CHECK(throws<Error>([] { return optim::Sgd({Variable(tensor<int>(1))}); }, {"int32"}));
  CHECK(throws<InvalidArgument>([&] { return optim::Sgd({w}, {.nesterov = true}); }, {"momentum"}));
  CHECK(throws<InvalidArgument>([&] { return optim::Adam({w}, {.beta2 = 1}); }, {"beta2"}));
  CHECK(throws<InvalidArgument>([&] { return optim::RmsProp({w}, {.decay = -1}); }, {"decay"}));
  CHECK(throws<InvalidArgument>([&] { optim::Sgd({w}).set_learning_rate(not_a_number); }, {"learning_rate"}));
}

TEST_CASE("a steady step updates in place, and asks the system for no memory") {
  for (const MakeOptimizer& make : each_optimizer()) {
    const Variable w(ones({64, 64}));
    const Tensor x = ones({64, 64});
    optim::Optimizer optimizer = make({w});
    const auto step = [&] { optimizer.minimize([&] { return mean(tanh(matmul(x, w))); }); };
    for (int i = 0; i < 3; ++i) step();
    const std::size_t allocations = memory_stats().system_allocations;
    for (int i = 0; i < 5; ++i) step();
    CHECK(memory_stats().system_allocations == allocations);
    CHECK(extra_bytes([&] { optimizer.apply({x}); }) == 0);
  }
}
