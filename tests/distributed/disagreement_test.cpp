#include "distributed/ranks.h"

namespace {

// The last rank does one thing and the others another. All must be told, and be able to go on.
Verdict all_refuse(const std::function<void()>& usual, const std::function<void()>& odd,
                   const std::vector<std::string>& words) {
  if (world().size() == 1) return {};
  const Verdict refused = throws<InvalidArgument>(is_last_rank() ? odd : usual, words);
  const Verdict recovered = near(world().all_reduce(1), {static_cast<double>(world().size())});
  return refused ? recovered : refused;
}

}  // namespace

TEST_CASE("ranks that disagree on a tensor all get an error") {
  const auto usual = [] { world().all_reduce(ones({2, 3})); };
  const std::string last = "rank " + std::to_string(world().size() - 1);
  CHECK(all_refuse(usual, [] { world().all_reduce(ones({3, 2})); },
                   {"all_reduce", "[2, 3] on rank 0", "[3, 2] on " + last, "disagreement_test.cpp"}));
  CHECK(all_refuse(usual, [] { world().all_reduce(ones({2, 3}, DType::int32)); }, {"float32", "int32"}));
  CHECK(all_refuse(usual, [] { world().all_reduce(ones({2, 3}, DType::boolean)); }, {"boolean"}));
  CHECK(all_refuse(usual, [] { world().all_reduce(Tensor()); }, {"undefined"}));
  CHECK(all_refuse(usual, [] { world().all_gather(ones({2, 3})); }, {"all_reduce", "all_gather"}));
}

TEST_CASE("ranks that disagree on the root all get an error") {
  CHECK(all_refuse([] { world().broadcast(1); }, [] { world().broadcast(1, 1); }, {"root 0", "root 1"}));
  CHECK(all_refuse([] { world().broadcast(1); }, [] { world().broadcast(1, -1); }, {"root -1"}));
}

TEST_CASE("ranks that disagree on a list all get an error, and no variable changes") {
  const Tensor one = ones({1});
  const auto usual = [&] { world().average_gradients({one, one}); };
  CHECK(all_refuse(usual, [&] { world().average_gradients({one}); }, {"2 tensors", "has 1"}));
  CHECK(all_refuse(usual, [&] { world().average_gradients({}); }, {"has 0"}));
  CHECK(all_refuse(usual, [&] { world().average_gradients({Tensor(), ones({})}); }, {"tensor 1", "[]"}));

  const Variable first(tensor(world().rank()));
  CHECK(all_refuse([&] { world().broadcast_variables({first, Variable(one)}); },
                   [&] { world().broadcast_variables({first, Variable(ones({2}))}); }, {"tensor 1"}));
  CHECK(same(first, tensor(world().rank())));
}

TEST_CASE("an argument that is bad on every rank is refused on every rank") {
  CHECK(throws<InvalidArgument>([] { world().broadcast(1, world().size()); }, {"root"}));
  CHECK(throws<InvalidArgument>([] { world().broadcast_variables({}, -1); }, {"root"}));
  CHECK(throws<InvalidArgument>([] { world().all_gather(Tensor()); }, {"undefined"}));
  CHECK(throws<InvalidArgument>([] { world().average_gradients({tensor<int>(1)}); }, {"floats"}));
  CHECK(near(world().broadcast(world().rank() + 7), {7}));
}

TEST_CASE("a derivative is never paired with another call of the same shape") {
  GradientTape tape({.persistent = true});
  const Tensor x = tensor(1);
  tape.watch(x);
  const Tensor first = world().all_reduce(x);
  const Tensor second = world().all_reduce(x * 2);
  const auto usual = [&] { tape.gradient(first, x); };
  CHECK(all_refuse(usual, [&] { tape.gradient(second, x); }, {"gradient of collective"}));
  CHECK(all_refuse(usual, [&] { world().all_reduce(x); }, {"gradient of collective"}));
  CHECK(near(tape.gradient(second, x), {2.0 * world().size()}));

  const Function reduce = [](const Tensor& v) { return world().all_reduce(v); };
  CHECK(all_refuse([&] { jvp(reduce, x, x); }, [&] { reduce(reduce(x)); }, {"tangent of collective"}));
}
