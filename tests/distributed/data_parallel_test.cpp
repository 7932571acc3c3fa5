#include <tape/compile.h>
#include <tape/nn.h>

#include "distributed/ranks.h"

TEST_CASE("ranks on shares of each batch follow one process on whole batches, and keep equal bits") {
  const auto make_network = [](Rng rng) {
    const nn::LayerOptions wide{.dtype = DType::float64};
    return nn::Sequential({{5}, DType::float64},
                          {nn::Dense(5, 7, rng, wide), gelu, nn::Dense(7, 3, rng, wide)});
  };
  const nn::Sequential alone = make_network(Rng(0));
  const nn::Sequential together = make_network(Rng(world().rank()));
  world().broadcast_variables(together.variables());
  optim::Adam alone_adam(alone.variables(), {.learning_rate = 0.02});
  optim::Adam together_adam(together.variables(), {.learning_rate = 0.02});

  const auto eager_step = [&](const Tensor& x, const Tensor& labels) {
    GradientTape tape;
    const Tensor loss = mean(softmax_cross_entropy(together(x), labels));
    together_adam.apply(world().average_gradients(tape.gradient(loss, together.variables())));
  };
  const auto compiled_step = compile(eager_step);

  Rng data(1);
  const auto own = [](const Tensor& batch) { return split(batch, world().size(), 0)[world().rank()]; };
  for (int step = 0; step < 30; ++step) {
    const Tensor x = data.normal({12, 5}, DType::float64);
    const Tensor labels = data.integers({12}, 0, 3);
    alone_adam.minimize([&] { return mean(softmax_cross_entropy(alone(x), labels)); });
    step % 2 == 0 ? eager_step(own(x), own(labels)) : compiled_step(own(x), own(labels));
  }
  for (const auto& [name, value] : together.state()) {
    CHECK(same(value, alone.state().at(name), 1e-11));
    CHECK(same(world().broadcast(value), value));
  }
}

TEST_CASE("a gradient that is undefined on some ranks counts as zero there") {
  const double ranks = world().size();
  const Tensor on_last = is_last_rank() ? full({2, 1}, 6, DType::float64) : Tensor();
  const Tensor on_first = world().rank() == 0 ? tensor(12) : Tensor();
  const Tensors averages = world().average_gradients({on_last, Tensor(), on_first, ones({0, 2})});
  CHECK(same(averages.at(0), full({2, 1}, 6 / ranks, DType::float64)));
  CHECK(!averages.at(1).defined());
  CHECK(same(averages.at(2), tensor(12 / ranks)));
  CHECK(same(averages.at(3), ones({0, 2})));
  CHECK(world().average_gradients({}).empty());
}

TEST_CASE("gradients of mixed dtypes and sizes come back in their places") {
  const std::vector<std::pair<Shape, DType>> kinds = {
      {{3}, DType::float32},  {{2, 2}, DType::float16}, {{}, DType::float64}, {{2'200'000}, DType::float64},
      {{4}, DType::bfloat16}, {{1, 5}, DType::float32}, {{7}, DType::float64}};
  const auto gradient = [&](std::size_t i, double rank) {
    const auto& [shape, dtype] = kinds[i];
    return reshape(arange(0, ones(shape).size(), 1, dtype), shape) + (rank + static_cast<double>(i));
  };
  Tensors own;
  for (std::size_t i = 0; i < kinds.size(); ++i) own.push_back(gradient(i, world().rank()));
  const Tensors averages = world().average_gradients(own);
  for (std::size_t i = 0; i < kinds.size(); ++i)
    CHECK(same(averages.at(i), gradient(i, (world().size() - 1) / 2.0), 1e-7));
}

TEST_CASE("an average of 16-bit gradients does not overflow on the way") {
  const Tensor large = full({4}, 60000, DType::float16);
  CHECK(same(world().average_gradients({large})[0], large));
}

TEST_CASE("broadcast_variables reaches every kind of variable, and spares snapshots") {
  const int root = world().size() - 1;
  const Variable weights(data_of(world().rank(), {3, 2}));
  const Variable count(tensor<int>(world().rank()), {.trainable = false});
  const Variable flag(tensor<bool>({is_last_rank()}));
  const Tensor snapshot = weights;
  const GradientTape tape;
  world().broadcast_variables({weights, count, flag, weights}, root);
  CHECK(tape.watched_variables().empty());
  CHECK(same(weights, data_of(root, {3, 2})));
  CHECK(same(count, tensor<int>(root)));
  CHECK(same(flag, tensor<bool>({true})));
  CHECK(same(snapshot, data_of(world().rank(), {3, 2})));
}
