#include "op_checks.h"

TEST_CASE("ONNX's random ops have their distributions") {
  const Tensor normal = run_node("RandomNormal<shape = [20000], mean = 3.0, scale = 2.0, dtype = 11>", {});
  CHECK(normal.dtype() == DType::float64);
  CHECK(near(stack({mean(normal), variance(normal)}), {3, 4}, 0.03));
  const Tensor uniform = run_node("RandomUniformLike<low = 2.0, high = 4.0, dtype = 1>", {arange(0, 20000)});
  CHECK(near(stack({min(uniform), mean(uniform), max(uniform)}), {2, 3, 4}, 0.01));
  CHECK(near(run_node("RandomUniform<shape = [1], low = 1.0>", {}), {1}));
  CHECK(run_node("RandomNormalLike", {zeros({2}, DType::float16)}).dtype() == DType::float16);
  CHECK(near(mean(run_node("Bernoulli", {broadcast_to(tensor({0, 0.3, 1}), {20000, 3})}), 0), {0, 0.3, 1},
             0.02));
  const Tensor classes = run_node("Multinomial<sample_size = 20000>", {log(tensor({{1, 0, 3}}))});
  CHECK(classes.dtype() == DType::int32);
  CHECK(near(mean(one_hot(classes, 3), 1), {0.25, 0, 0.75}, 0.02));
}

TEST_CASE("ONNX's random ops draw anew on each call, compiled or not, and resume from state()") {
  const std::string graph = R"((float[4] x) => (float[4] a, float[4] b, float[4] c) {
    a = RandomNormal<shape = [4]>()
    b = RandomNormalLike(x)
    c = RandomUniformLike<seed = 1.5>(x)
  })";
  const onnx::Model eager = load_graph(graph), other = load_graph(graph);
  const auto compiled = compile([&](const Tensor& x) { return stack(other({x})); });
  const Tensor x = zeros({4});
  const Tensor first = stack(eager({x}));
  const NamedTensors state = eager.state();
  const Tensor second = stack(eager({x}));
  CHECK(all(first != second).item<bool>());
  CHECK(all(first[0] != first[1]).item<bool>());
  CHECK(same(compiled(x), first));
  CHECK(same(compiled(x), second));
  CHECK(compiled.stats().traces == 1);

  onnx::Model resumed = load_graph(graph);
  resumed.load_state(state);
  CHECK(same(stack(resumed({x})), second));
  CHECK(same(run_node("RandomUniform<shape = [4], seed = 1.5>", {}), first[2]));
  CHECK(!same(run_node("RandomUniform<shape = [4], seed = 1.0>", {}), first[2]));
}

TEST_CASE("ONNX's random ops refuse what does not fit") {
  CHECK(refuses_to_load("RandomNormal", 0, {"'shape'"}));
  CHECK(refuses_to_load("RandomNormal<shape = [-1]>", 0, {"-1"}));
  CHECK(refuses_to_load("RandomUniformLike<low = 2.0>", 1, {"'low'"}));
  CHECK(refuses_to_load("RandomUniformLike<dtype = 3>", 1, {"int8"}));
  CHECK(refuses_to_load("Multinomial<sample_size = 0>", 1, {"'sample_size'"}));
  CHECK(rejects("RandomNormalLike", {ints(1)}, {"floats"}));
  CHECK(rejects("Multinomial", {ones({3})}, {"[3]"}));
}
