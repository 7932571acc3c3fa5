#include "support/checks.h"

TEST_CASE("copies of a variable share its cell") {
  Variable w(tensor({1, 2}), {.name = "w"});
  const Variable copy = w;
  const Variable other(w.value());
  w.assign_add(1);
  w.assign_sub(tensor({0, 1}));
  CHECK((copy.is(w) && !other.is(w) && copy.name() == "w"));
  CHECK(near(copy, {2, 2}));
  CHECK(near(other, {1, 2}));
}

TEST_CASE("assignment keeps shape and dtype, or changes nothing") {
  Variable w(tensor({1, 2}));
  CHECK(throws<InvalidArgument>([&] { w.assign(ones({3})); }, {"assign", "[2]", "[3]", "variable_test.cpp"}));
  CHECK(throws<InvalidArgument>([&] { w.assign_add(ones({2, 2})); }));
  CHECK(throws<InvalidArgument>([&] { w.assign(ones({2}, DType::float64)); }, {"cast"}));
  CHECK(throws<IndexError>([&] { w.scatter_add(tensor<int>({0, 2}), ones({2})); }));
  CHECK(near(w, {1, 2}));
}

TEST_CASE("a write never changes a snapshot or the tensor that was assigned") {
  const Tensor initial = tensor({1, 2});
  Variable w(initial);
  w.scatter_add(tensor<int>({1, 1}), tensor({10, 20}));
  const Tensor snapshot = w;
  w.scatter_update(tensor<int>({1, 0}), w);
  CHECK(near(initial, {1, 2}));
  CHECK(near(snapshot, {1, 32}));
  CHECK(near(w, {32, 1}));
}

TEST_CASE("a write is in place, also while a tape watches the variable") {
  Variable table(zeros({1000, 100}));
  const Tensor delta = ones({1000, 100});
  GradientTape tape;
  const Tensor picked = gather(table, tensor<int>({3}));
  CHECK(extra_bytes([&] {
          table.assign_add(delta);
          table.scatter_add(tensor<int>({5}), picked + 1);
        }) < 1000);
  CHECK(near(sum(table), {100100}));
  CHECK(near(sum(tape.gradient(picked, table)), {100}));
}

TEST_CASE("assignment is not recorded, and later writes do not change a gradient") {
  const Tensor x = tensor(2);
  Variable v(tensor(3));
  GradientTape tape;
  tape.watch(x);
  const Tensor first = v * v;
  v.assign(x * 5);
  const Tensors g = tape.gradient(first + v * v, {v, x}, {.unconnected = Unconnected::none});
  CHECK(near(g[0], {26}));
  CHECK_FALSE(g[1].defined());
}

TEST_CASE("only reads made while recording count as the variable") {
  Variable w(tensor(3));
  const Tensor earlier = w;
  GradientTape tape;
  CHECK(near(tape.gradient(earlier * w + w.value(), w), {4}));
}
