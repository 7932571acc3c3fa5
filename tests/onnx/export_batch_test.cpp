// An exported file is right at every batch size, or save throws.
#include <tape/functional.h>

#include <cmath>

#include "onnx/export_checks.h"

namespace {

const std::vector<std::int64_t> tried_batches = {1, 2, 3, 4, 9, 47, 70, 301};

std::string check_every_batch(const std::string& name, const Function& function) {
  return check_export({name, 1e-4}, of_one(function), normal_batches({3}, tried_batches));
}

Verdict needs_fixed_batch(const Function& function, std::vector<std::string> words = {}) {
  const ScratchFolder folder;
  words.emplace_back("dynamic_batch");
  Verdict verdict = throws<InvalidArgument>(
      [&] { onnx::save(folder / "f.onnx", of_one(function), {ones({4, 3})}); }, words);
  if (!std::filesystem::is_empty(folder.path())) return {"it left a file"};
  check_export({"fixed batch", 1e-5, {.dynamic_batch = false}}, of_one(function), normal_batches({3}, {4}));
  return verdict;
}

double batch_of(const Tensor& x) { return static_cast<double>(x.dim(0)); }
Tensor row_numbers(const Tensor& x) { return expand_dims(arange(0, x.dim(0), 1, x.dtype()), 1); }

}  // namespace

TEST_CASE("extents and numbers follow the batch size", "[onnx][export]") {
  const std::map<std::string, Function> functions = {
      {"flat", [](const Tensor& x) { return reshape(x, {3, x.dim(0)}); }},
      {"pairs",
       [](const Tensor& x) {
         return reshape(expand_dims(x, 0) - expand_dims(x, 1), {x.dim(0) * x.dim(0), 3});
       }},
      {"doubled",
       [](const Tensor& x) { return reshape(concat({x, x, ones({1, 3})}, 0), {2 * x.dim(0) + 1, 1, 3}); }},
      {"scaled",
       [](const Tensor& x) {
         return x / batch_of(x) + 0.3 / std::sqrt(batch_of(x)) + std::log(batch_of(x));
       }},
      {"unbiased", [](const Tensor& x) { return variance(x, 0) * (batch_of(x) / (batch_of(x) + 1)); }},
      {"filled", [](const Tensor& x) { return x + full({x.dim(0), 3}, 0.1 * batch_of(x)); }},
      {"listed", [](const Tensor& x) { return x * tensor({batch_of(x), 2.0, 1 - batch_of(x)}); }},
      {"from the host",
       [](const Tensor& x) { return x * from_span(std::vector<float>(x.size(), 2), x.shape()); }},
      {"numbered",
       [](const Tensor& x) { return x * row_numbers(x) + expand_dims(linspace(-1, 2, x.dim(0)), 1); }},
      {"triangle", [](const Tensor& x) { return tril(matmul(x, transpose(x))) + eye(x.dim(0)); }},
      {"last", [](const Tensor& x) { return x[-1] - x[0]; }},
      {"differences", [](const Tensor& x) { return slice(x, 0, 1, x.dim(0)) - slice(x, 0, 0, -1); }},
      {"first five", [](const Tensor& x) { return slice(x, 0, 0, 5); }},
      {"ranges",
       [](const Tensor& x) { return concat({x(indexing::Range({}, 5)), x(indexing::Range(-3))}, 0); }},
      {"first sixty", [](const Tensor& x) { return slice(x, 0, 0, 60); }},
      {"last three", [](const Tensor& x) { return slice(x, 0, -3, x.dim(0)); }},
      {"every third", [](const Tensor& x) { return slice(x, 0, 1, x.dim(0), 3); }},
      {"half", [](const Tensor& x) { return slice(x, 0, x.dim(0) / 2, x.dim(0)); }},
      {"turned", [](const Tensor& x) { return flip(x, 0) + roll(x, 1, 0); }},
      {"ordered", [](const Tensor& x) { return sort(x, 0) + cumsum(x, 0) + softmax(x, 0); }},
      {"bordered", [](const Tensor& x) { return pad(x, {{1, 1}, {0, 0}}, PadMode::wrap); }},
      {"jacobian",
       [](const Tensor& x) { return jacobian([](const Tensor& y) { return y[0] * sum(square(y), 0); }, x); }},
      {"attending", [](const Tensor& x) { return attention(x, x, x); }},
      {"attending causally", [](const Tensor& x) { return attention(x, x, x, {.causal = true}); }},
  };
  for (const auto& [name, function] : functions) {
    INFO(name);
    CHECK_NOTHROW(check_every_batch(name, function));
  }
}

TEST_CASE("any slice of the batch is right or refused, and so is its gradient", "[onnx][export][property]") {
  Rng rng(1);
  const auto pick = [&](const std::vector<std::int64_t>& among) {
    return among[rng.integers({}, 0, among.size()).item<std::size_t>()];
  };
  int exported = 0;
  for (int turn = 0; turn < 60; ++turn) {
    const std::int64_t step = pick({1, 1, 1, 2, 3, -1, -2});
    std::int64_t start = pick({0, 0, 1, 2, 40, -1, -3}), stop = pick({INT64_MAX, INT64_MAX, -1, -2, 3, 45});
    if (step < 0) stop = std::exchange(start, stop) - 1;
    const Function part = [&](const Tensor& x) { return slice(x, 0, start, stop, step); };
    const Function slope_of_part = grad([&](const Tensor& x) { return sum(square(part(x))); });
    for (const Function& function : {part, slope_of_part}) {
      try {
        check_export({fmt::format("slice {}:{}:{}", start, stop, step)}, of_one(function),
                     normal_batches({3}, {2, 0, 1, 3, 4, 39, 41, 46, 77}));
        ++exported;
      } catch (const InvalidArgument& error) {
        CHECK(mentions(error.what(), {"cannot save", "dynamic_batch"}));
      }
    }
  }
  CHECK(exported >= 90);  // the others stop at two bounds, or have a step and a bound
}

TEST_CASE("a gradient is right at every batch size, in one graph", "[onnx][export]") {
  Rng rng(1);
  const Variable table(rng.normal({6, 4})), shift(rng.normal({1, 1, 4}));
  const nn::LayerNorm norm(4);
  const nn::Dense head(8, 5, rng);
  const MultiFunction f = [&](const Tensors& in) {
    GradientTape tape;
    const Tensor rows = gelu(norm(gather(table, in[0]) + shift));
    const Tensor loss = mean(softmax_cross_entropy(head(reshape(rows, {rows.dim(0), 8})), in[1]));
    Tensors all = tape.gradient(
        loss, Variables{table, shift, norm.variables()[0], head.variables()[0], head.variables()[1]});
    all.push_back(loss);
    return all;
  };
  std::vector<Tensors> trials;
  trials.reserve(tried_batches.size());
  for (const std::int64_t size : tried_batches)
    trials.push_back({rng.integers({size, 2}, 0, 6), rng.integers({size}, 0, 5)});
  CHECK(count_nodes(check_export({"gradient", 1e-4}, f, trials), "If") == 0);
}

TEST_CASE("per-example gradients of a convolution follow the batch", "[onnx][export]") {
  const Variable filter(Rng(1).normal({3, 3, 2, 4}));
  const auto of_image = [&](const Tensor& image) {
    return grad([&](const Tensor& w) { return sum(square(conv2d(expand_dims(image, 0), w))); })(filter);
  };
  check_export({"per example", 1e-4}, of_one(vmap(of_image)), normal_batches({5, 5, 2}));
}

TEST_CASE("other ops at a batch of 0 or 1 become a branch", "[onnx][export]") {
  const Function f = [](const Tensor& x) {
    if (x.dim(0) == 0) return ones({1, 3});
    return x.dim(0) == 1 ? exp(x) : x - mean(x, 0);
  };
  CHECK(count_nodes(check_export({"branches"}, of_one(f), normal_batches({3}, {1, 0, 2, 5})), "If") == 2);
  check_every_batch("a number at 1", [](const Tensor& x) { return x * (x.dim(0) == 1 ? 7 : 2); });
  CHECK(needs_fixed_batch([](const Tensor& x) { return squeeze(x, Axes::all()); }, {"batch size 1", "rank"}));
}

TEST_CASE("an empty batch is right too", "[onnx][export]") {
  Rng rng(1);
  const nn::Conv2d conv(2, 3, 3, rng);
  const nn::Dense dense(12, 2, rng);
  const Function f = [&](const Tensor& x) {
    return softmax(dense(reshape(max_pool2d(conv(x)), {x.dim(0), 12})));
  };
  CHECK(count_nodes(check_export({"empty batch"}, of_one(f), normal_batches({6, 6, 2}, {0, 1, 4})), "If") ==
        0);
  const MultiFunction gradients = [&](const Tensors& in) {
    GradientTape tape;
    return tape.gradient(sum(square(f(in[0]))),
                         Variables{conv.variables()[0], conv.variables()[1], dense.variables()[0]});
  };
  check_export({"empty batch's gradients", 1e-4}, gradients, normal_batches({6, 6, 2}, {2, 0, 1}));
}

TEST_CASE("a function that no formula follows is refused", "[onnx][export]") {
  const std::string here = "export_batch_test.cpp";
  CHECK(needs_fixed_batch([](const Tensor& x) { return x.dim(0) > 5000 ? exp(x) : tanh(x); },
                          {"8192", "exp at", "tanh at", here}));
  CHECK(needs_fixed_batch([](const Tensor& x) { return x.dim(0) == 17 ? x + x : x; }, {"batch size 17"}));
  CHECK(
      needs_fixed_batch([](const Tensor& x) { return x * (x.dim(0) == 64 ? 2 : 3); }, {"multiply at", here}));
  CHECK(needs_fixed_batch([](const Tensor& x) { return x * std::sin(batch_of(x)); }, {"multiply at", here}));
  CHECK(needs_fixed_batch([](const Tensor& x) { return add_n(unstack(x)); }, {here}));
  CHECK(needs_fixed_batch([](const Tensor& x) { return x + Rng(1).normal(x.shape()); }, {"normal"}));
  CHECK(needs_fixed_batch([](const Tensor& x) { return leaky_relu(x, 1 / batch_of(x)); }, {"leaky_relu"}));
  CHECK(needs_fixed_batch([](const Tensor& x) { return x + ones({4, 3}); }, {"throws", "[4, 3]"}));
  CHECK(needs_fixed_batch([](const Tensor& x) { return reshape(x, {2, 6}); }, {"throws", "reshape"}));
}

TEST_CASE("sizes at which the function throws are no part of it", "[onnx][export]") {
  const Function f = [](const Tensor& x) {
    if (x.dim(0) > 1000) throw std::length_error("too many");
    return sum(reshape(x, {x.dim(0) / 4, 4, 3}), 1) + x[5];
  };
  check_export({"fours"}, of_one(f), normal_batches({3}, {8, 12, 400}));
}

TEST_CASE("a function is checked up to its own limit", "[onnx][export]") {
  const Variable positions(Rng(1).normal({448, 3}));
  const Function f = [&](const Tensor& x) {
    return mean(slice(x + slice(positions, 0, 0, x.dim(0)), 0, 0, 300), 0);
  };
  try {
    check_export({"window of a table"}, of_one(f), normal_batches({3}, {4, 299, 301, 400, 448}));
  } catch (const InvalidArgument& error) {
    CHECK(mentions(error.what(), {"dynamic_batch"}));
  }
  const MultiFunction both_large = [](const Tensors& in) {
    return Tensors{in[0] * (std::min(in[0].dim(0), in[1].dim(0)) > 40 ? 2 : 1)};
  };
  const ScratchFolder folder;
  CHECK(throws<InvalidArgument>([&] { onnx::save(folder / "f.onnx", both_large, {ones({2}), ones({3})}); },
                                {"dynamic_batch"}));
}

TEST_CASE("a file of ours runs only at the batch sizes that it declares", "[onnx][export]") {
  const ScratchFolder folder;
  const MultiFunction f = [](const Tensors& in) { return Tensors{sum(in[0] - in[1], 0) / batch_of(in[1])}; };
  onnx::save(folder / "tied.onnx", f, {ones({1, 2}), ones({1, 2})});
  CHECK(throws<InvalidArgument>([&] { onnx::load(folder / "tied.onnx")({ones({3, 2}), ones({1, 2})}); },
                                {"input_0", "input_1", "one batch size"}));
  onnx::save(folder / "fixed.onnx", f, {ones({2, 2}), ones({2, 2})}, {.dynamic_batch = false});
  CHECK(throws<InvalidArgument>([&] { onnx::load(folder / "fixed.onnx")({ones({6, 2}), ones({6, 2})}); },
                                {"input_0", "for 2 only"}));
}

TEST_CASE("inputs that may vary apart have sizes of their own", "[onnx][export]") {
  Rng rng(1);
  const MultiFunction f = [](const Tensors& in) {
    const auto distance = [&](const Tensor& a) { return mean(square(expand_dims(a, 1) - in[1])); };
    const Tensor both = concat({in[0], in[1]}, 0);
    return Tensors{grad(distance)(in[0]), matmul(both, in[2]) * row_numbers(both),
                   in[1].dim(0) == 1 ? -in[0] : in[0]};
  };
  std::vector<Tensors> trials;
  for (const auto& [a, b] : {std::pair(2, 5), {7, 7}, {1, 4}, {4, 1}, {1, 1}, {40, 3}})
    trials.push_back({rng.normal({a, 3}), rng.normal({b, 3}), rng.normal({3, 2})});
  check_export({"two batches"}, f, trials);
  for (const int size : {1, 3}) {
    trials[0] = {rng.normal({size, 3}), rng.normal({size, 3}), rng.normal({3, 2})};
    check_export({"two batches with equal examples"}, f, trials);
  }
}

TEST_CASE("a function of a square matrix is not tried at sizes that fill the memory", "[onnx][export]") {
  const ScratchFolder folder;
  const MultiFunction f = of_one([](const Tensor& x) { return x + eye(x.dim(0)); });
  CHECK(extra_bytes([&] {
          CHECK(throws<InvalidArgument>([&] { onnx::save(folder / "f.onnx", f, {ones({4, 4})}); },
                                        {"dynamic_batch"}));
        }) < 1'000'000);
}
