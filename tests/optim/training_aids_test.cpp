// Clipping, schedules and batches.
#include "support/checks.h"

TEST_CASE("clip_by_global_norm scales all gradients alike") {
  const Tensors gradients = {tensor({3}), Tensor(), tensor<double>({{0, -4}}), zeros({0})};
  const Tensors clipped = optim::clip_by_global_norm(gradients, 2.5);
  CHECK(same(clipped[0], tensor({1.5})));
  CHECK(!clipped[1].defined());
  CHECK(same(clipped[2], tensor<double>({{0, -2}})));
  CHECK(clipped[3].shape() == Shape{0});
  for (const double limit : {5.0, infinity})
    CHECK(same(optim::clip_by_global_norm(gradients, limit)[0], gradients[0]));
  CHECK(near(optim::clip_by_global_norm({zeros({2})}, 1)[0], {0, 0}));
  CHECK(optim::clip_by_global_norm({}, 1).empty());
}

TEST_CASE("clip_by_global_norm neither overflows nor underflows") {
  const auto clip_one = [](const Tensor& g, double limit) {
    return optim::clip_by_global_norm({g}, limit)[0];
  };
  CHECK(near(clip_one(full({4}, 3e38), 2), Values(4, 1)));
  CHECK(near(clip_one(full({4}, 1.7e308, DType::float64), 2), Values(4, 1)));
  CHECK(near(clip_one(full({4}, 60000, DType::float16), 2), Values(4, 1)));
  CHECK(near(clip_one(full({4}, 1e-200, DType::float64), 2e-210) * 1e210, Values(4, 1)));
}

TEST_CASE("clip_by_global_norm hides nothing that is wrong") {
  for (const double bad : {not_a_number, infinity})
    CHECK(near(optim::clip_by_global_norm({tensor({bad}), tensor({1})}, 1)[1], {not_a_number}));
  for (const double limit : {0.0, -1.0, not_a_number})
    CHECK(
        throws<InvalidArgument>([&] { return optim::clip_by_global_norm({}, limit); }, {"limit", __FILE__}));
  CHECK(throws<InvalidArgument>([] { return optim::clip_by_global_norm({tensor<int>(1)}, 1); }, {"int32"}));
}

TEST_CASE("clip_by_global_norm is differentiable") {
  CHECK_NOTHROW(check_gradients([](const Tensors& g) { return optim::clip_by_global_norm(g, 1); },
                                {tensor<double>({1, -2}), tensor<double>(3)}));
}

TEST_CASE("schedules give their rates") {
  const auto rates = [](const optim::Schedule& schedule) {
    Values first;
    for (int step = 0; step < 6; ++step) first.push_back(schedule(step));
    return from_span(first, {6});
  };
  CHECK(near(rates(optim::step_decay(8, 2, 0.5)), {8, 8, 4, 4, 2, 2}));
  CHECK(near(rates(optim::cosine_decay(5, 3, 1)), {5, 4, 2, 1, 1, 1}));
  CHECK(near(rates(optim::warm_up(3, optim::cosine_decay(6, 2))), {2, 4, 6, 6, 3, 0}));
  CHECK(near(rates(optim::warm_up(0, optim::step_decay(1, 5, 0))), {1, 1, 1, 1, 1, 0}));
  CHECK(throws<InvalidArgument>([] { return optim::step_decay(1, 0, 0.5); }, {"step_decay", "period"}));
  CHECK(throws<InvalidArgument>([] { return optim::cosine_decay(-1, 5); }, {"rate"}));
  CHECK(throws<InvalidArgument>([] { return optim::cosine_decay(1, 5)(-1); }, {"step -1"}));
  CHECK(throws<InvalidArgument>([] { return optim::warm_up(1, {}); }, {"empty"}));
}

TEST_CASE("batches hold every row once, and the same rows of each tensor") {
  const Tensor ids = arange(0, 23);
  Rng rng(5);
  const auto pass = [&](const Batches& batches) {
    Tensors seen;
    for (const Tensors& batch : batches) {
      CHECK(same(batch[1], batch[0] * 2));
      CHECK(batch[0].dim(0) == (seen.size() < 4 ? 5 : 3));
      seen.push_back(batch[0]);
    }
    CHECK(batches.size() == 5);
    return concat(seen, 0);
  };
  CHECK(same(pass(Batches({ids, ids * 2}, 5)), ids));
  Rng copy = rng;
  const Tensor shuffled = pass(Batches({ids, ids * 2}, 5, rng));
  CHECK(same(sort(shuffled), ids));
  CHECK(same(pass(Batches({ids, ids * 2}, 5, copy)), shuffled));
  CHECK(!same(pass(Batches({ids, ids * 2}, 5, rng)), shuffled));
}

TEST_CASE("batches at the edges") {
  Rng rng(5);
  CHECK(Batches({zeros({0, 3})}, 4, rng).size() == 0);
  CHECK(Batches({zeros({2})}, INT64_MAX)[0][0].size() == 2);
  CHECK(throws<IndexError>([] { return Batches({zeros({4})}, 2)[2]; }, {"2 batches"}));
  CHECK(
      throws<InvalidArgument>([] { return Batches({zeros({4}), zeros({5})}, 2); }, {"[4]", "[5]", __FILE__}));
  CHECK(throws<InvalidArgument>([] { return Batches({zeros({4})}, 0); }, {"batch size"}));
  CHECK(throws<InvalidArgument>([] { return Batches({tensor(1)}, 1); }, {"scalar"}));
  CHECK(throws<InvalidArgument>([] { return Batches(Tensors{}, 1); }));
}
