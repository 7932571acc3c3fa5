// TAPE_TEST_PROGRAMS sets how many programs each test tries.
#include <cstdlib>
#include <optional>

#include "ops/layouts.h"
#include "property/random_program.h"

namespace {

void for_each_seed(const std::function<void(unsigned seed, int steps)>& check) {
  const char* setting = std::getenv("TAPE_TEST_PROGRAMS");
  const unsigned count = setting != nullptr ? std::stoul(setting) : 150;
  for (unsigned seed = 0; seed < count; ++seed) {
    INFO("seed " << seed);
    CHECK_NOTHROW(check(seed, 4 + static_cast<int>(seed % 20)));
  }
}

Tensor loss_of_results(const Tensors& results) {
  Tensor loss = tensor<double>(0);
  for (const Tensor& result : results) loss += sum(sin(result));
  return loss;
}

// The program as a scalar function of one vector.
Function flat_loss(const MultiFunction& program, const Tensors& like) {
  return [=](const Tensor& flat) {
    Tensors inputs = split_sizes(flat, {like[0].size(), like[1].size(), -1}, 0);
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = reshape(inputs[i], like[i].shape());
    return loss_of_results(program(inputs));
  };
}

Tensor flat_vector(Tensors parts) {
  for (Tensor& part : parts) part = reshape(part, {-1});
  return concat(parts, 0);
}

}  // namespace

TEST_CASE("random programs match finite differences in both modes, to the second order", "[property]") {
  for_each_seed([](unsigned seed, int steps) {
    check_gradients(RandomProgram::make(seed, steps, true), RandomProgram::inputs(seed), {.order = 2});
  });
}

TEST_CASE("all four nestings of the modes agree on random programs", "[property]") {
  for_each_seed([](unsigned seed, int steps) {
    const Tensors inputs = RandomProgram::inputs(seed);
    const Function f = flat_loss(RandomProgram::make(seed, steps, true), inputs);
    const Tensor x = flat_vector(inputs), u = cos(x), v = sin(3 * x);
    const auto along = [](bool forward, const Function& g, const Tensor& direction) -> Function {
      return [=](const Tensor& at) {
        return forward ? jvp(g, at, direction).second : sum(grad(g)(at) * direction);
      };
    };
    const Tensor expected = along(false, along(false, f, u), v)(x);
    CHECK(same(along(false, along(true, f, v), u)(x), expected, 1e-9));
    CHECK(same(along(true, along(false, f, v), u)(x), expected, 1e-9));
    CHECK(same(along(true, along(true, f, u), v)(x), expected, 1e-9));
  });
}

TEST_CASE("reuse, bystanders and persistence change no bit of a random program, and nothing leaks",
          "[property]") {
  for_each_seed([](unsigned seed, int steps) {
    const std::size_t live = memory_stats().live_bytes;
    {
      const Tensors inputs = RandomProgram::inputs(seed);
      const auto run = [&](bool reuses, bool persistent) {
        GradientTape tape({.persistent = persistent});
        tape.watch(inputs);
        const Tensor loss = loss_of_results(RandomProgram::make(seed, steps, reuses)(inputs));
        if (persistent) tape.gradient(loss, inputs[1], {.unconnected = Unconnected::zero});
        Tensors results = tape.gradient(loss, inputs, {.unconnected = Unconnected::zero});
        results.push_back(loss);
        return flat_vector(results);
      };
      const Tensor expected = run(false, false);
      CHECK(same_bits(run(true, false), expected));
      CHECK(same_bits(run(true, true), expected));
      CHECK(same(loss_of_results(RandomProgram::make(seed, steps, true)(RandomProgram::inputs(seed))),
                 expected[-1]));
      GradientTape bystander;
      bystander.watch(inputs[0]);
      CHECK(same_bits(run(true, false), expected));
      CHECK(bystander.recorded_ops() == 0);
      const ForwardAccumulator another(inputs[2], ones_like(inputs[2]));
      CHECK(same_bits(run(true, false), expected));
      CHECK(same_bits(flat_vector(inputs), flat_vector(RandomProgram::inputs(seed))));
    }
    CHECK(memory_stats().live_bytes == live);
  });
}

TEST_CASE("variables in a random program act as the tensors that were read from them", "[property]") {
  for_each_seed([](unsigned seed, int steps) {
    const MultiFunction program = RandomProgram::make(seed, steps, true);
    const Tensors inputs = RandomProgram::inputs(seed);
    Variables variables;
    for (const Tensor& input : inputs) variables.emplace_back(fresh_copy(input));
    const MultiFunction reading = [&](const Tensors& /*none*/) {
      return program({variables.begin(), variables.end()});
    };
    GradientTape tape;
    const Tensor loss = loss_of_results(seed % 2 == 0 ? reading({}) : recompute(reading, {}));
    for (Variable& variable : variables) variable.assign_add(1);
    CHECK(same(flat_vector(tape.gradient(loss, variables, {.unconnected = Unconnected::zero})),
               grad(flat_loss(program, inputs))(flat_vector(inputs)), 1e-11));
  });
}

TEST_CASE("three tapes on a random program may answer and end in any order", "[property]") {
  for_each_seed([](unsigned seed, int steps) {
    const Tensors inputs = RandomProgram::inputs(seed);
    const Function f = flat_loss(RandomProgram::make(seed, steps / 2, true), inputs);
    const Tensor x = flat_vector(inputs), weights = Rng(seed).normal(x.shape(), x.dtype());
    std::array<std::optional<GradientTape>, 3> tapes;
    for (unsigned i = 0; i < 3; ++i)
      tapes[i].emplace(TapeOptions{.persistent = (seed / 6 >> i) % 2 == 0}).watch(x);
    std::array order = {0, 1, 2};
    for (unsigned i = 0; i < seed % 6; ++i) std::ranges::next_permutation(order);
    Tensor y = f(x);
    Function expected = f;
    for (const int i : order) {
      y = sum(tapes[i]->gradient(y, x, {.unconnected = Unconnected::zero}) * weights);
      tapes[i].reset();
      expected = [=](const Tensor& at) { return jvp(expected, at, weights).second; };
    }
    CHECK(same(y, expected(x), 1e-8));
  });
}

TEST_CASE("gradients flow on through intermediate sources of a random program", "[property]") {
  for_each_seed([](unsigned seed, int steps) {
    const Tensors inputs = RandomProgram::inputs(seed);
    const Function second = [=](const Tensor& v) {
      return loss_of_results(RandomProgram::make(seed + 1, steps / 2, true)({v, cos(v)}));
    };
    const Function first = [=](const Tensor& v) {
      return tanh(flat_vector(RandomProgram::make(seed, steps / 2, true)({v, inputs[1]})) + mean(v));
    };
    GradientTape tape;
    tape.watch(inputs[0]);
    const Tensor middle = first(inputs[0]);
    const Tensors g = tape.gradient(second(middle), {middle, inputs[0]}, {.unconnected = Unconnected::zero});
    CHECK(same(g[0], grad(second)(middle), 1e-11));
    CHECK(same(g[1], vjp(first, inputs[0], g[0]).second, 1e-11));
  });
}
