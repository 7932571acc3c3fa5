// Optimizers with a user's rule, and parameter groups.
#include "ops/layouts.h"
#include "tape/dispatch/interceptor.h"

namespace {

optim::Custom adam_in_ops(const Variables& variables) {
  const auto rule = [](optim::Update& u) {
    u.slots[0] = 0.9 * u.slots[0] + 0.1 * u.gradient;
    u.slots[1] = 0.999 * u.slots[1] + 0.001 * square(u.gradient);
    const Tensor deviation = sqrt(u.slots[1] / (1 - pow(0.999, u.step)));
    u.weight -= u.learning_rate * u.slots[0] / (1 - pow(0.9, u.step)) / (deviation + 1e-8);
  };
  return {variables, rule, {.learning_rate = 0.1, .slots = {"first_moment", "second_moment"}}};
}

}  // namespace

TEST_CASE("Adam written as a rule follows the stock one, and shares its state", "[table]") {
  for (const DType dtype : float_dtypes) {
    Rng rng(1);
    const Variable mine(rng.normal({1501}, dtype)), stock(mine.value());
    optim::Custom custom = adam_in_ops({mine});
    optim::Adam adam({stock}, {.learning_rate = 0.1});
    for (int step = 0; step < 4; ++step) {
      const Tensor gradient = with_gaps(rng.normal({1501}, dtype));
      custom.apply({gradient});
      adam.apply({gradient});
      custom.load_state(adam.state());
    }
    CHECK(same(mine, stock, dtype == DType::float64 ? 1e-12 : dtype == DType::float32 ? 1e-4 : 2e-2));
  }
}

TEST_CASE("a rule sees float32 for a 16-bit variable, its own step count, and no tape") {
  const Variable a(ones({2}, DType::bfloat16)), b(ones({2}, DType::bfloat16));
  Values steps;
  optim::Custom custom(
      {a, b},
      [&](optim::Update& u) {
        for (const Tensor& given : {u.weight, u.gradient, u.slots[0], u.learning_rate, u.step})
          CHECK(given.dtype() == DType::float32);
        steps.push_back(u.step.item<double>());
        u.weight = u.slots[0] = u.weight - u.gradient;
      },
      {.slots = {"last"}});
  GradientTape tape;
  custom.apply({a / 2, Tensor()});
  custom.apply({a / 2, b / 2});
  CHECK(steps == Values{1, 2, 1});
  CHECK(near(concat({a, b}, 0), {0.25, 0.25, 0.5, 0.5}));
  CHECK(tape.recorded_ops() == 0);
}

TEST_CASE("a rule that fails for any variable changes nothing") {
  using Spoil = std::function<void(optim::Update&)>;
  const std::vector<std::pair<Spoil, std::string>> faults = {
      {[](optim::Update& u) { u.weight = zeros({1}); }, "[1]"},
      {[](optim::Update& u) { u.weight = cast(u.weight, DType::float64); }, "float64"},
      {[](optim::Update& u) { u.slots[0] = Tensor(); }, "trace undefined"},
      {[](optim::Update& u) { u.slots.clear(); }, "0 slots"},
      {[](optim::Update& u) { u.weight += ones({3}); }, "add"}};
  for (const auto& fault : faults) {
    const Variable a(ones({1})), b(ones({2}));
    optim::Custom custom({a, b},
                         [&](optim::Update& u) {
                           u.weight -= u.gradient;
                           u.slots[0] += 1;
                           if (u.weight.size() == 2) fault.first(u);
                         },
                         {.slots = {"trace"}});
    CHECK(throws<InvalidArgument>([&] { custom.apply({ones({1}), ones({2})}); }, {fault.second, __FILE__}));
    CHECK(near(concat({a, b, custom.state().at("0/trace")}, 0), {1, 1, 1, 0}));
    CHECK(near(custom.state().at("0/steps"), {0}));
  }
}

TEST_CASE("a custom optimizer refuses bad arguments") {
  const Variable w(ones({1}));
  const auto idle = [](optim::Update& /*update*/) {};
  CHECK(throws<InvalidArgument>([&] { return optim::Custom({w}, {}); }, {"empty", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return optim::Custom({w}, idle, {.slots = {"m", "m"}}); }, {"'m'"}));
  CHECK(throws<InvalidArgument>([&] { return optim::Custom({w}, idle, {.slots = {"steps"}}); }, {"'steps'"}));
  CHECK(throws<InvalidArgument>([&] { return optim::Custom({w}, idle, {.learning_rate = -1}); },
                                {"learning_rate"}));
}

TEST_CASE("a group steps as an optimizer with its settings would, under a schedule") {
  const Variable a(ones({2})), b(ones({2})), alone_a(ones({2})), alone_b(ones({2})), ruled(ones({2}));
  optim::Adam both({a, b}, {.weight_decay = 0.5}), first({alone_a}, {.weight_decay = 0.5}), second({alone_b});
  optim::Custom custom = adam_in_ops({ruled});
  const NamedTensors before = both.state();
  both.configure({b}, {.learning_rate_scale = 0.25, .weight_decay = 0});
  custom.configure({ruled}, {.learning_rate_scale = 0.25});
  CHECK(both.state().size() == before.size());
  for (const double rate : {0.1, 0.3}) {
    const Tensor g = tensor({rate, -1});
    for (optim::Optimizer optimizer : std::vector<optim::Optimizer>{both, first, custom})
      optimizer.set_learning_rate(rate);
    second.set_learning_rate(rate / 4);
    both.apply({g, g});
    for (optim::Optimizer optimizer : std::vector<optim::Optimizer>{first, second, custom})
      optimizer.apply({g});
  }
  CHECK(same(a, alone_a));
  CHECK(same(b, alone_b));
  CHECK(same(ruled, alone_b, 1e-5));
}

TEST_CASE("configure refuses a stranger or a setting that would do nothing, and changes nothing") {
  const Variable w(ones({1})), stranger(ones({1}), {.name = "stranger"});
  optim::Sgd sgd({w}, {.learning_rate = 0.5});
  CHECK(
      throws<InvalidArgument>([&] { sgd.configure({w, stranger}, {0}); }, {"entry 1", "stranger", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { sgd.configure({w}, {not_a_number}); }, {"learning_rate_scale"}));
  CHECK(throws<InvalidArgument>([&] { sgd.configure({w}, {0, -1}); }, {"weight_decay"}));
  CHECK(throws<InvalidArgument>([&] { adam_in_ops({w}).configure({w}, {.weight_decay = 0.1}); },
                                {"weight_decay"}));
  sgd.apply({ones({1})});
  CHECK(near(w, {0.5}));
}

TEST_CASE("a stock step has the same bits as an op, under an interceptor, and on the short path", "[table]") {
  struct Bystander final : detail::Interceptor {};
  for (const DType dtype : float_dtypes) {
    Rng rng(1);
    const Variable direct(rng.normal({37}, dtype)), dispatched(direct.value());
    optim::Adam first({direct}), second({dispatched});
    for (int step = 0; step < 3; ++step) {
      const Tensor gradient = with_gaps(rng.normal({37}, dtype));
      first.apply({gradient});
      const Bystander bystander;
      second.apply({gradient});
    }
    CHECK(same(direct, dispatched));
    CHECK(same(first.state().at("0/second_moment"), second.state().at("0/second_moment")));
  }
}
