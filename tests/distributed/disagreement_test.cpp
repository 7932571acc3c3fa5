#include <tape/compile.h>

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

TEST_CASE("compiled derivatives pair only with their own, be those compiled or eager") {
  const Tensor x = tensor(1);
  const auto slope_of = [](int which) {
    return [which](const Tensor& v) {
      return slope(
          [&](const Tensor& u) { return Tensors{world().all_reduce(u), world().all_reduce(100 * u)}[which]; },
          v);
    };
  };
  const auto first = compile(slope_of(0)), second = compile(slope_of(1));
  for (int call = 0; call < 2; ++call) {
    CHECK(all_refuse([&] { first(x); }, [&] { second(x); }, {"gradient of collective"}));
    CHECK(near(is_last_rank() ? slope_of(1)(x) : second(x), {100.0 * world().size()}));
  }
  const Function reduce = compile([](const Tensor& v) { return world().all_reduce(v); });
  const Function twice = compile([&](const Tensor& v) { return reduce(reduce(v)); });
  CHECK(all_refuse([&] { jvp(reduce, x, x); }, [&] { twice(x); }, {"tangent of collective"}));
}

TEST_CASE("a compiled step that is undone on one rank alone is reported to all") {
  const Variable weight(ones({2}));
  optim::Sgd sgd({weight});
  const auto step = compile([&](const Tensor& index) {
    world().minimize(sgd, [&] { return sum(weight); });
    return gather(weight, index);
  });
  const auto bad_step = [&] { CHECK(throws<IndexError>([&] { step(tensor<int>(2)); })); };
  bad_step();
  CHECK(near(step(tensor<int>(0)), {0.99}));
  is_last_rank() ? bad_step() : static_cast<void>(step(tensor<int>(0)));
  const auto next = [&] { step(tensor<int>(0)); };
  CHECK(all_refuse(next, next, {"undone there but not on rank 0"}));
}

TEST_CASE("a compiled call never repeats a collective that its trace has run") {
  const auto checked = compile([](const Tensor& x) {
    const CheckNumerics check;
    return custom_op(
        "same", {world().all_reduce(x)}, [](const Tensors& in) { return Tensors{in[0] + 0}; },
        [](const Tensors& gradients, const Tensors&, const Tensors&) { return gradients; })[0];
  });
  CHECK(throws<TraceError>([&] { checked(tensor(1)); }, {"collective", "without compile"}));
  CHECK(near(world().all_reduce(1), {static_cast<double>(world().size())}));
}

TEST_CASE("ranks that disagree on what is frozen, or on a compiled root, all get an error") {
  Variable weight(ones({2}));
  const Variable other(ones({2}));
  optim::Sgd sgd({weight, other});
  const auto step = [&] { world().minimize(sgd, [&] { return sum(weight * other); }); };
  const auto from_root = [&](int root) {
    return [&, root] { compile([&] { world().broadcast_variables({weight}, root); })(); };
  };
  CHECK(all_refuse(from_root(0), from_root(9), {"root 9"}));
  weight.set_trainable(!is_last_rank());
  CHECK(all_refuse(step, step, {"variable 0 frozen"}));
  CHECK(near(other, {1, 1}));
}
