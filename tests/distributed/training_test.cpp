// Ranks on shares of each batch, beside one process on whole batches.
#include <tape/compile.h>
#include <tape/nn.h>

#include "distributed/ranks.h"

namespace {

constexpr DType wide = DType::float64;

using MakeOptimizer = std::function<optim::Optimizer(const Variables&)>;

optim::Optimizer lazy_adam(const Variables& variables) {
  return optim::Adam(variables, {.learning_rate = 0.02, .weight_decay = 0.1, .lazy = true});
}

optim::Optimizer plain_sgd(const Variables& variables) {
  return optim::Sgd(variables, {.learning_rate = 0.1});
}

optim::Optimizer damped_momentum(const Variables& variables) {
  const auto rule = [](optim::Update& u) {
    u.slots[0] = 0.9 * u.slots[0] + u.gradient;
    u.weight -= u.learning_rate * tanh(u.slots[0]) / sqrt(u.step);
  };
  return optim::Custom(variables, rule, {.learning_rate = 0.05, .slots = {"velocity"}});
}

// A table that is large enough for Sgd to step it by rows, and a head.
struct Learner {
  Learner(Rng rng, const MakeOptimizer& make)
      : table(rng.normal({20000, 4}, wide)), head(rng.normal({4, 3}, wide)), optimizer(make({table, head})) {}

  Tensor total_loss(const Tensor& words) const {
    return sum(square(tanh(matmul(gather(table, words), head)) - 0.5));
  }

  Variable table, head;
  optim::Optimizer optimizer;
};

Tensor share_of(const Tensor& batch) {
  const auto start = [&](int rank) { return batch.dim(0) * rank / world().size(); };
  return slice(batch, 0, start(world().rank()), start(world().rank() + 1));
}

void check_follows(const Learner& together, const Learner& alone) {
  NamedTensors expected = alone.optimizer.state(), got = together.optimizer.state();
  expected.insert({{"table", alone.table}, {"head", alone.head}});
  got.insert({{"table", together.table}, {"head", together.head}});
  for (const auto& [name, value] : got) {
    CHECK(same(value, expected.at(name), 1e-11));
    CHECK(same(world().broadcast(value), value));
  }
}

// Few words, so that they repeat within a rank and between ranks, and come back after a pause.
void train_both(const MakeOptimizer& make, const std::vector<std::int64_t>& batch_sizes,
                const std::function<bool(int step)>& compiles, bool by_minimize) {
  Learner alone(Rng(0), make), together(Rng(world().rank()), make);
  world().broadcast_variables(together.optimizer.variables());
  const auto eager = [&](const Tensor& words) {
    const auto loss = [&] { return together.total_loss(words) * world().size(); };
    if (by_minimize) return world().all_reduce(world().minimize(together.optimizer, loss));
    GradientTape tape;
    const Tensor own = loss();
    together.optimizer.apply(world().average_gradients(tape.gradient(own, together.optimizer.variables())));
    return world().all_reduce(own);
  };
  const auto compiled = compile(eager);
  Rng data(1);
  for (int step = 0; step < 14; ++step) {
    const Tensor words = data.integers({batch_sizes[step % batch_sizes.size()]}, 0, 30) * 600;
    const Tensor expected = alone.optimizer.minimize([&] { return alone.total_loss(words); });
    const Tensor total = compiles(step) ? compiled(share_of(words)) : eager(share_of(words));
    CHECK(same(total / world().size(), expected, 1e-11));
  }
  check_follows(together, alone);
}

bool never(int /*step*/) { return false; }
bool always(int /*step*/) { return true; }
bool in_turns(int step) { return (step + world().rank()) % 2 == 0; }

}  // namespace

// With 13 after 12, one rank traces again while the others replay. With 1, some have no example.
TEST_CASE("whole gradients follow one process, whichever ranks compile or trace") {
  const MakeOptimizer adam = [](const Variables& variables) -> optim::Optimizer {
    return optim::Adam(variables);
  };
  for (const MakeOptimizer& make : {adam, MakeOptimizer(damped_momentum)}) {
    for (const auto compiles : {never, always, in_turns}) {
      for (const bool by_minimize : {false, true}) train_both(make, {12, 13, 12, 1}, compiles, by_minimize);
    }
  }
}

TEST_CASE("row gradients follow one process") {
  for (const auto make : {lazy_adam, plain_sgd}) {
    train_both(make, {12, 13, 1, 7}, never, true);
    for (const auto compiles : {always, in_turns}) train_both(make, {12, 6}, compiles, true);
  }
}

TEST_CASE("a step by rows takes no memory of the table's size") {
  for (const auto make : {lazy_adam, plain_sgd}) {
    Learner learner(Rng(0), make);
    const auto step = [&] {
      world().minimize(learner.optimizer, [&] { return learner.total_loss(tensor<int>({5, 9})); });
    };
    step();
    reset_peak_memory();
    step();
    CHECK(memory_stats().peak_bytes - memory_stats().live_bytes < 80000);  // an eighth of the table;
  }
}

TEST_CASE("a table that one rank uses whole, or not at all, follows one process") {
  const Tensor words = tensor<int>({3, 3, 8});
  enum class Uses : std::uint8_t { whole_table, head, nothing };
  for (const Uses uses : {Uses::whole_table, Uses::head, Uses::nothing}) {
    Learner alone(Rng(0), lazy_adam), together(Rng(0), lazy_adam);
    const auto loss_of = [&](const Learner& learner, int rank) {
      if (rank != 1) return learner.total_loss(words + rank);
      if (uses == Uses::nothing) return zeros({}, wide);
      return sum(square(uses == Uses::whole_table ? learner.table : learner.head));
    };
    alone.optimizer.minimize([&] {
      Tensor total = loss_of(alone, 0);
      for (int rank = 1; rank < world().size(); ++rank) total += loss_of(alone, rank);
      return total / world().size();
    });
    world().minimize(together.optimizer, [&] { return loss_of(together, world().rank()); });
    check_follows(together, alone);
  }
}

TEST_CASE("a compiled step that cannot adapt to the other ranks is refused on all, and changes nothing") {
  if (world().size() == 1) return;
  Learner learner(Rng(0), lazy_adam);
  const auto step = compile([&](const Tensor& words) {
    return world().minimize(learner.optimizer, [&] { return learner.total_loss(words); });
  });
  CHECK(throws<InvalidArgument>([&] { step(zeros({is_last_rank() ? 3 : 2}, DType::int32)); },
                                {"2 rows of variable 0", "equal counts"}));
  const auto average = compile([&](const Tensor& x) {
    learner.optimizer.apply(world().average_gradients({Tensor(), is_last_rank() ? Tensor() : x}));
  });
  CHECK(throws<InvalidArgument>([&] { average(ones({4, 3}, wide)); }, {"no whole gradient 1"}));
  check_follows(learner, Learner(Rng(0), lazy_adam));
}

TEST_CASE("broadcast_variables and the gradients of collectives work in a compiled function") {
  const Variable first(data_of(world().rank(), {3})), second(data_of(world().rank(), {2, 2}));
  const auto refresh = compile([&](const Tensor& x) {
    Variable(first).assign_add(x);
    world().broadcast_variables({first, second});
    return slope([](const Tensor& v) { return world().all_reduce(v * v); }, x);
  });
  for (int round = 1; round <= 2; ++round) {
    CHECK(same(refresh(ones({3}, wide)), full({3}, 2 * world().size(), wide)));
    CHECK(same(first, data_of(0, {3}) + round, 1e-14));
  }
  CHECK(same(second, data_of(0, {2, 2})));
}
