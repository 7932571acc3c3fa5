// Steps that touch only the rows of a table that were looked up.
#include <tape/compile.h>
#include <tape/functional.h>
#include <tape/nn.h>

#include <cmath>

#include "ops/layouts.h"

namespace {

// It looks rows up in three ways, with repeats.
Tensor lookup_loss(const Variable& table, const Tensor& ids) {
  const Tensor first = gather(table, reshape(ids, {2, -1}));
  const Tensor second = gather_nd(table, expand_dims(floor_divide(cast(ids, DType::int32), 2), -1));
  return sum(square(first - 1)) + sum(sin(second)) +
         sum(vmap([&](const Tensor& id) { return gather(table, id); })(ids));
}

using Step = std::function<Tensor(const Tensor& ids)>;
Step step_of(optim::Optimizer& optimizer, const Variable& table, bool compiled) {
  const Step step = [&optimizer, table](const Tensor& ids) {
    return optimizer.minimize([&] { return lookup_loss(table, ids); });
  };
  return compiled ? Step(compile(step)) : step;
}

Tensor dense_gradient(const Variable& table, const Tensor& ids) {
  GradientTape tape;
  return tape.gradient(lookup_loss(table, ids), table);
}

}  // namespace

TEST_CASE("Sgd and Adam step a gathered table as they step its dense gradient", "[rows]") {
  const DType dtype = GENERATE(DType::float32, DType::bfloat16);
  const bool compiled = GENERATE(false, true);
  const std::vector<std::function<optim::Optimizer(const Variable&)>> makers = {
      [](const Variable& v) { return optim::Sgd({v}, {.learning_rate = 0.1}); },
      [](const Variable& v) { return optim::Sgd({v}, {.learning_rate = 0.1, .weight_decay = 0.5}); },
      [](const Variable& v) { return optim::Sgd({v}, {.learning_rate = 0.1, .momentum = 0.5}); },
      [](const Variable& v) { return optim::Adam({v}, {.learning_rate = 0.1}); }};
  for (const auto& make : makers) {
    Rng rng(1);
    const Tensor start = rng.normal({4501, 3, 5}, dtype);
    const Variable table(start), twin(start);
    optim::Optimizer by_rows = make(table), whole = make(twin);
    const Step step = step_of(by_rows, table, compiled);
    for (int turn = 0; turn < 3; ++turn) {
      const Tensor ids = rng.integers({6}, 0, 9);
      step(ids);
      whole.apply({dense_gradient(twin, ids)});
      CHECK(same(table.value(), twin.value(), dtype == DType::float32 ? 1e-5 : 1e-2));
    }
  }
}

TEST_CASE("lazy Adam equals a plain loop over the rows that were looked up", "[rows]") {
  constexpr std::int64_t rows = 13, width = 3;
  Rng rng(2);
  const Variable table(rng.normal({rows, width}, DType::float64));
  optim::Adam adam({table}, {.learning_rate = 0.1, .weight_decay = 0.2, .lazy = true});
  const Step step = step_of(adam, table, GENERATE(false, true));
  Values w = table.value().to_vector<double>(), m(w.size()), v(w.size());
  for (int turn = 1; turn <= 5; ++turn) {
    const Tensor ids = rng.integers({4}, 0, rows);
    const Values g = dense_gradient(table, ids).to_vector<double>();
    std::vector<bool> seen(rows);
    for (const std::int64_t id : ids.to_vector<std::int64_t>()) seen[id] = seen[id / 2] = true;
    for (std::size_t i = 0; i < w.size(); ++i) {
      if (!seen[i / width]) continue;
      m[i] = 0.9 * m[i] + 0.1 * g[i];
      v[i] = 0.999 * v[i] + 0.001 * g[i] * g[i];
      const double spread = std::sqrt(v[i] / (1 - std::pow(0.999, turn))) + 1e-8;
      w[i] -= 0.1 * (m[i] / (1 - std::pow(0.9, turn)) / spread + 0.2 * w[i]);
    }
    step(ids);
    CHECK(near(table.value(), w, 1e-12));
  }
  CHECK(near(adam.state().at("0/second_moment"), v, 1e-12));
  CHECK(near(adam.state().at("0/steps"), {5}));
}

TEST_CASE("a step by rows takes no memory of the table's size", "[rows]") {
  const Variable table(ones({20000, 8}) + 0);
  optim::Optimizer optimizer =
      GENERATE(false, true) ? optim::Optimizer(optim::Sgd({table})) : optim::Adam({table}, {.lazy = true});
  const Step step = step_of(optimizer, table, GENERATE(false, true));
  const Tensor ids = tensor<std::int64_t>({7, 7, 19999, 0});
  step(ids);
  CHECK(extra_bytes([&] { step(ids); }) < sizeof(float) * 20000);
}

TEST_CASE("a table with another use gets its whole gradient", "[rows]") {
  const Variable table(zeros({3, 1}));
  optim::Adam adam({table}, {.learning_rate = 0.5, .lazy = true});
  adam.minimize([&] { return sum(gather(table, tensor<int>({0}))) * -2 + sum(table); });
  CHECK(near(table.value(), {0.5, -0.5, -0.5}));
}

TEST_CASE("a step by rows spares snapshots, and takes an empty lookup", "[rows]") {
  const Variable table(zeros({9, 1}));
  optim::Adam adam({table}, {.learning_rate = 0.5, .lazy = true});
  const auto step = [&](const Tensor& ids) { adam.minimize([&] { return sum(gather(table, ids)); }); };
  const Tensor before = table.value();
  step(tensor<int>({8}));
  step(zeros({0}, DType::int32));
  CHECK(near(before, Values(9, 0)));
  CHECK(near(table.value(), {0, 0, 0, 0, 0, 0, 0, 0, -0.5}));
}

TEST_CASE("a bad row changes no table") {
  const Variable table(ones({100, 2}) + 0);
  optim::Adam adam({table}, {.lazy = true});
  const Step step = step_of(adam, table, GENERATE(false, true));
  step(tensor<std::int64_t>({1, 2}));
  const Values before = table.value().to_vector<double>();
  CHECK(throws<IndexError>([&] { return step(tensor<std::int64_t>({1, 100})); }));
  CHECK(near(table.value(), before, 0));
  CHECK(near(adam.state().at("0/steps"), {1}));
}
