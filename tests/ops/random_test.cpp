#include <cmath>

#include "ops/layouts.h"

TEST_CASE("a generator repeats from its seed, a copy or its state", "[ops][random]") {
  Rng rng(5), twin(5);
  CHECK(same_bits(rng.normal({9}), twin.normal({9})));
  Rng copy = rng, loaded(0);
  loaded.load_state(rng.state());
  CHECK(throws<InvalidArgument>([&] { return rng.normal({-1}); }, {"normal:"}));
  CHECK(throws<InvalidArgument>([&] { return rng.uniform({1}, 2, 1); }, {"uniform:"}));
  CHECK(throws<InvalidArgument>([&] { return rng.integers({1}, 3, 3); }, {"integers:"}));
  CHECK(throws<InvalidArgument>([&] { return dropout(ones({1}), 1, rng); }, {"dropout:", __FILE__}));
  const Tensor next = rng.uniform({9});
  CHECK(same_bits(copy.uniform({9}), next));
  CHECK(same_bits(loaded.uniform({9}), next));
  CHECK(all(not_equal(rng.uniform({9}), next)).item<bool>());
}

// With 100,000 samples, each tolerance is more than four standard errors.
TEST_CASE("random numbers have their distributions, and streams are uncorrelated", "[ops][random]") {
  const Shape shape = {100000};
  Rng rng(1);
  for (const DType dtype : float_dtypes) {
    const Tensor z = cast(rng.normal(shape, dtype), DType::float64);
    CHECK(near(stack({mean(z), variance(z), mean(pow(z, 4)) / 6, mean(z * roll(z, 1, 0))}), {0, 1, 0.5, 0},
               0.025));
    const Tensor u = cast(rng.uniform(shape, -1, 2, dtype), DType::float64);
    CHECK(near(stack({mean(u), variance(u)}), {0.5, 0.75}, 0.015));
    CHECK((min(u).item<double>() >= -1 && max(u).item<double>() < 2));
  }
  Rng child = rng.split(), sibling = rng.split();
  const Tensor z = child.normal(shape);
  CHECK(near(stack({mean(z * rng.normal(shape)), mean(z * sibling.normal(shape))}), {0, 0}, 0.015));
  CHECK(near(mean(one_hot(rng.integers(shape, -2, 3) + 2, 5), 0), Values(5, 0.2), 0.03));
  const Tensor dropped = dropout(ones(shape), 0.75, rng);
  CHECK(near(stack({mean(dropped) / 2, max(dropped), min(dropped)}), {0.5, 4, 0}, 0.012));
  const Tensor order = rng.permutation(1000);
  CHECK(same(sort(order), arange(0, 1000)));
  CHECK(sum(cast(equal(order, arange(0, 1000)), DType::int32)).item<int>() < 10);
}
