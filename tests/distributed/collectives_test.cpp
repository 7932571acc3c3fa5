#include <tape/functional.h>

#include "distributed/ranks.h"

TEST_CASE("collectives give every rank the bits of the same op on one process") {
  const int root = world().size() - 1;
  for (const DType dtype : {DType::uint8, DType::int32, DType::int64, DType::float16, DType::bfloat16,
                            DType::float32, DType::float64}) {
    for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{1}, Shape{5, 7}, Shape{6, 100}}) {
      CAPTURE(dtype, shape);
      const Tensor own = data_of(world().rank(), shape, dtype);
      const Tensor all = data_of_all(shape, dtype);
      CHECK(same(world().all_gather(own), all));
      CHECK(same(world().broadcast(own, root), all[root]));
      const Tensor total = world().all_reduce(own);
      CHECK(same(total, sum(all, 0), 1e-5));
      CHECK(same(world().broadcast(total), total));
      CHECK(same(own, all[world().rank()]));
    }
  }
}

TEST_CASE("collectives take views, variables, numbers and booleans") {
  const double ranks = world().size();
  const Tensor turned = transpose(data_of(world().rank(), {2, 3}));
  const Tensor all = transpose(data_of_all({2, 3}), {0, 2, 1});
  CHECK(same(world().all_gather(turned), all));
  CHECK(same(world().broadcast(turned), all[0]));
  CHECK(same(world().all_reduce(turned), sum(all, 0), 1e-12));
  CHECK(near(world().all_reduce(broadcast_to(tensor(1), {6})), Values(6, ranks)));
  CHECK(near(world().all_reduce(Variable(tensor(2))), {2 * ranks}));
  CHECK(near(world().all_reduce(1), {ranks}));
  CHECK(near(world().broadcast(tensor<bool>(world().rank() == 0)), {1}));
  CHECK(throws<InvalidArgument>([] { return world().all_reduce(tensor<bool>(true)); }, {"boolean"}));
}

TEST_CASE("collectives under vmap, and in a Jacobian, are those of a loop") {
  const Function mixed = [](const Tensor& v) {
    const Tensor gathered = world().all_gather(sin(v));
    return world().all_reduce(v) * world().broadcast(v) + cumsum(gathered, 0) * (1 + world().rank());
  };
  const Function with_gradient = [&](const Tensor& v) { return mixed(v) + slope(mixed, v); };
  const Tensor own = data_of(world().rank(), {2, 5});
  const Tensor first = with_gradient(own[0]);
  const Tensor looped = stack({first, with_gradient(own[1])});
  CHECK(same(vmap(with_gradient)(own), looped, 1e-12));
  const Tensor rows = jacobian(mixed, own[0]);
  CHECK(same(sum(rows, {0, 1}), slope(mixed, own[0]), 1e-12));
}

TEST_CASE("a sum over the ranks wraps integers") {
  const int ranks = world().size();
  CHECK(near(world().all_reduce(full({256}, 200, DType::uint8)), Values(256, 200 * ranks % 256)));
}

TEST_CASE("a tensor longer than one message arrives whole") {
  const int ranks = world().size();
  const Tensor ramp = arange(0, 3'300'001);
  const Tensor own = ramp + world().rank();
  CHECK(all(equal(world().all_reduce(own), ramp * ranks + ranks * (ranks - 1) / 2)).item<bool>());
  CHECK(all(equal(world().all_gather(own), ramp + expand_dims(arange(0, ranks), 1))).item<bool>());
  CHECK(all(equal(world().broadcast(own, ranks - 1), ramp + (ranks - 1))).item<bool>());
}

TEST_CASE("derivatives are those of the sum of all ranks' losses, to second order and in both modes") {
  const int root = world().size() - 1;
  const int rank = world().rank();
  // A collective, and what it gives on any rank as a function of all ranks' rows.
  const std::vector<std::pair<Function, Function>> pairs = {
      {[](const Tensor& x) { return world().all_reduce(x); }, [](const Tensor& x) { return sum(x, 0); }},
      {[](const Tensor& x) { return world().all_gather(x); }, [](const Tensor& x) { return x; }},
      {[=](const Tensor& x) { return world().broadcast(x, root); }, [=](const Tensor& x) { return x[root]; }},
      {[](const Tensor& x) { return world().average_gradients({x, x})[1]; },
       [](const Tensor& x) { return mean(x, 0); }}};
  const Tensor rows = data_of_all({2, 2}) / 40;
  const Tensor directions = cos(rows);
  const auto loss_on = [](int on, const Tensor& x, const Tensor& y) { return sum(sin(y * x * (on + 1))); };
  for (const auto& pair : pairs) {
    const Function own_loss = [&](const Tensor& x) { return loss_on(rank, x, pair.first(square(x))); };
    const Function all_losses = [&](const Tensor& x) {
      Tensors losses;
      for (int on = 0; on < world().size(); ++on)
        losses.push_back(loss_on(on, x[on], pair.second(square(x))));
      return add_n(losses);
    };
    const Tensor x = rows[rank];
    const Tensor direction = directions[rank];
    const Tensor curvature = hvp(all_losses, rows, directions)[rank];
    CHECK(same(grad(own_loss)(x), grad(all_losses)(rows)[rank], 1e-11));
    CHECK(same(jvp(pair.first, x, direction).second, pair.second(directions), 1e-11));
    CHECK(same(jvp(grad(own_loss), x, direction).second, curvature, 1e-11));
    CHECK(same(vjp(grad(own_loss), x, direction).second, curvature, 1e-11));
  }
}

TEST_CASE("a collective may run inside recompute") {
  const auto inner = [](const Tensors& in) { return Tensors{world().all_reduce(square(in[0]))}; };
  CHECK(near(slope([&](const Tensor& x) { return recompute(inner, {x})[0]; }, tensor(3)),
             {6.0 * world().size()}));
}
