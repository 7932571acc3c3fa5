#include "distributed/ranks.h"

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
