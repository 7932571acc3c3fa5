// What a tape holds, and what loops cost, in bytes and entries.
#include "support/checks.h"

namespace {

constexpr std::int64_t rows = 20000;
constexpr std::size_t table_bytes = rows * 8 * sizeof(float);

// A copy of the table in any step would show as a second buffer.
void check_holds_one_table(const std::function<Tensor(Tensor, const Tensor&, int)>& step) {
  const Variable u(full({1, 8}, 0.5));
  GradientTape tape;
  Tensor z = step(zeros({rows, 8}), u, 0);
  CHECK(extra_bytes([&] {
          for (int i = 1; i < 50; ++i) z = step(std::move(z), u, i);
        }) < table_bytes / 4);
  const Tensor loss = sum(z);
  z = Tensor();
  CHECK(extra_bytes([&] { return tape.gradient(loss, u); }) < table_bytes * 5 / 4);
}

// The cache starts empty, and ends with every block that either pass took.
std::size_t bytes_per_op(Tensor start, const Function& step) {
  release_cached_memory();
  const std::size_t before = memory_stats().cached_bytes;
  std::size_t ops = 0;
  {
    GradientTape tape;
    tape.watch(start);
    Tensor y = start;
    for (; ops < 200'000; ops = tape.recorded_ops()) y = step(y);
    tape.gradient(y, start);
  }
  return (memory_stats().cached_bytes - before) / ops;
}

}  // namespace

TEST_CASE("a chain of a million ops runs backward, and is freed, without recursion") {
  const Tensor x = tensor<double>(1);
  const bool asked = GENERATE(true, false);
  GradientTape tape;
  tape.watch(x);
  Tensor y = x;
  for (int i = 0; i < 500000; ++i) y = relu(y + x);
  CHECK(tape.recorded_ops() == 1000000);
  if (asked) CHECK(near(tape.gradient(y, x), {500001}, 0));
  y = Tensor();
  CHECK(tape.recorded_ops() == 0);
}

TEST_CASE("a long loop of tiny ops takes about 200 bytes for each") {
  const Tensor one = tensor<double>(1);
  const Tensor pair = tensor<double>({0.3, 0.1});
  const Variable rate(one);
  CHECK(bytes_per_op(one, [&](const Tensor& y) { return y + one; }) < 150);
  CHECK(bytes_per_op(one, [](const Tensor& y) { return sin(y); }) < 200);
  CHECK(bytes_per_op(one, [](const Tensor& y) { return y + 1e-6 * sin(y); }) < 200);
  CHECK(bytes_per_op(one, [](const Tensor& y) { return tanh(y) * cos(y) + 1; }) < 200);
  CHECK(bytes_per_op(one, [&](const Tensor& y) { return y * rate + 1; }) < 200);
  CHECK(bytes_per_op(one, [](const Tensor& y) { return pow(y, 1.5); }) < 250);
  CHECK(bytes_per_op(pair, [](const Tensor& y) { return y + 1e-6 * stack({y[1], -sin(y[0])}, 0); }) < 200);
}

TEST_CASE("slots keep their shapes while the ops that share them come and go") {
  const Variable x(ones({40}));
  GradientTape tape;
  Tensor total = tensor(0);
  for (int i = 0; i < 400; ++i) {
    static_cast<void>(exp(x));
    total += sum(reshape(slice(x, 0, 0, i % 40 + 1), {1, 1, 1, 1, -1}));
  }
  CHECK(near(slice(tape.gradient(total, x), 0, 0, 40, 13), {400, 270, 140, 10}));
}

TEST_CASE("ops whose results nobody holds are dropped, under nested tapes too") {
  const Variable x(zeros({1000}));
  GradientTape outer;
  GradientTape inner;
  const std::size_t before = memory_stats().live_bytes;
  const Tensor kept = sum(x);
  for (int i = 0; i < 20; ++i) tanh(exp(x)) * x;
  CHECK(outer.recorded_ops() == 1);
  CHECK(inner.recorded_ops() == 1);
  CHECK(memory_stats().live_bytes == before + sizeof(float));
}

TEST_CASE("the arena gives back the memory of dropped ops") {
  const Variable x(tensor(1));
  GradientTape tape;
  for (int i = 0; i < 100; ++i) exp(x);
  const std::size_t allocations = memory_stats().system_allocations;
  for (int i = 0; i < 100000; ++i) exp(x);
  CHECK(memory_stats().system_allocations == allocations);
}

TEST_CASE("a tape keeps only what its rules read, and a one-shot tape lets go of that") {
  const Variable x(ones({rows, 8}));
  const std::size_t before = memory_stats().live_bytes;
  GradientTape tape;
  const Tensor linear_part = sum(pad(concat({x * 2 + 1, x / 3}, 0), {{1, 1}, {0, 0}}));
  CHECK(memory_stats().live_bytes < before + 100);
  const Tensor loss = linear_part + sum(tanh(tanh(x)));
  CHECK(memory_stats().live_bytes / table_bytes == (before + 2 * table_bytes) / table_bytes);
  tape.gradient(loss, x);
  CHECK(memory_stats().live_bytes < before + 100);
}

TEST_CASE("Concat's gradient is a view") {
  const Tensor a = ones({rows, 8});
  const Tensor seed = ones({rows, 16});
  const Tensor b = a + 1;
  GradientTape tape;
  tape.watch({a, b});
  const Tensor joined = concat({a, b}, 1);
  CHECK(extra_bytes([&] { return tape.gradient(joined, {a, b}, {.output_gradients = {seed}}); }) == 0);
}

TEST_CASE("a scatter in a loop costs its own size in both passes") {
  using Scatter = Tensor (*)(Operand, Operand, Operand);
  for (const Scatter scatter : {tensor_scatter_update, tensor_scatter_add, tensor_scatter_sub,
                                tensor_scatter_min, tensor_scatter_max}) {
    check_holds_one_table(
        [=](Tensor z, const Tensor& u, int i) { return scatter(std::move(z), tensor<int>({{i % 7}}), u); });
  }
}

TEST_CASE("a loop may read the tensor that it scatters into") {
  check_holds_one_table([](Tensor z, const Tensor& u, int i) {
    // NOLINTNEXTLINE(bugprone-use-after-move): an op takes its argument only once it runs
    return scatter_add(std::move(z), tensor<int>({i + 1}), tanh(gather(z, tensor<int>({i})) * u + 1));
  });
  check_holds_one_table([](Tensor z, const Tensor& u, int i) {
    // The first row is read from a tensor that no scatter has written, and is a view of it.
    const Tensor previous = i == 0 ? ones({8}) : z[i];
    return scatter_update(std::move(z), tensor<int>({i + 1}), tanh(previous * u));
  });
}

TEST_CASE("slices and gathers in a loop add into one gradient") {
  const Variable table(ones({rows, 8}));
  GradientTape tape;
  Tensor total = zeros({8});
  for (int i = 0; i < 50; ++i)
    total += table.value()[i] + gather(table, i + 1) + sum(slice(table, 0, i, i + 2), 0);
  Tensor g;
  CHECK(extra_bytes([&] { g = tape.gradient(total, table); }) < table_bytes * 5 / 4);
  CHECK(near(slice(transpose(g)[0], 0, 48, 52), {4, 4, 2, 0}));
}

TEST_CASE("a scatter loop in forward mode updates the tangent in place") {
  const Tensor u = ones({1, 8});
  ForwardAccumulator accumulator(u, u * 3);
  Tensor z = scatter_add(zeros({rows, 8}), tensor<int>({0}), u);
  CHECK(extra_bytes([&] {
          for (int i = 0; i < 20; ++i) z = scatter_add(std::move(z), tensor<int>({i % 2}), u);
        }) < table_bytes / 4);
  CHECK(near(slice(transpose(accumulator.jvp(z))[0], 0, 0, 3), {33, 30, 0}));
}
