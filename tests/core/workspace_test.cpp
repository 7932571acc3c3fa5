// An op's extra memory is of the order of its inputs and its output, and memory_stats() shows it.
#include <tape/nn.h>

#include "support/checks.h"

namespace {

constexpr std::size_t mib = std::size_t{1} << 20;

}  // namespace

TEST_CASE("the peak counts a kernel's workspace") {
  const Tensor x = Rng(1).normal({100'000});
  CHECK(extra_bytes([&] { argsort(x); }) >= x.size() * 3 * sizeof(std::int64_t));
}

TEST_CASE("tapes report their own bytes") {
  const std::size_t before = memory_stats().tape_bytes;
  {
    Tensor x = tensor(1);
    GradientTape tape;
    tape.watch(x);
    for (int i = 0; i < 10'000; ++i) x = -x;
    CHECK(memory_stats().tape_bytes > before + 10'000 * sizeof(void*));
  }
  CHECK(memory_stats().tape_bytes == before);
}

TEST_CASE("argmax and top_k take no memory for each element") {
  const Tensor x = Rng(1).normal({1000, 1000});
  CHECK(extra_bytes([&] { argmax(x, 0), argmin(reshape(x, {-1}), 0), top_k(reshape(x, {-1}), 10); }) <
        mib / 8);
}

TEST_CASE("the gradient of a factor that a batch shares takes its own size") {
  const Tensor w = ones({512, 512}), columns = ones({64, 512, 2}), queries = ones({64, 2, 512});
  CHECK(extra_bytes([&] {
          CHECK(near(max(slope([&](const Tensor& v) { return matmul(v, columns); }, w)), {128}));
          CHECK(near(max(slope([&](const Tensor& v) { return matmul(queries, expand_dims(v, 0)); }, w)),
                     {128}));
          slope([&](const Tensor& v) { return attention(queries, v, v, {.causal = true}); }, w);
        }) < 8 * mib);
}

TEST_CASE("no op widens a whole 16-bit weight") {
  constexpr DType half = DType::bfloat16;
  constexpr std::int64_t side = 2560;
  const Tensor w = ones({side, side}, half), x = ones({1, side}, half);
  const auto gives_sides = [&](const Tensor& y) { CHECK(near(min(y), {side}, 0)); };
  CHECK(extra_bytes([&] {
          gives_sides(matmul(x, w));
          gives_sides(linear(x, transpose(w), 0));
          gives_sides(einsum("bi,oi->bo", {x, w}));
          gives_sides(conv2d(reshape(x, {1, 1, 1, side}), reshape(w, {1, 1, side, side})));
          gives_sides(sum(w, 0));
          gives_sides(slope([&](const Tensor& v) { return linear(v, w, 0); }, x));
        }) < 8 * mib);

  CHECK(extra_bytes([&] { return w * 0.1; }) < w.size() * 2 + mib);
  const Variable trained(w + 0);
  optim::Sgd sgd({trained}, {.learning_rate = 0.5});
  CHECK(extra_bytes([&] { sgd.apply({w}); }) <= 8 * mib);
  CHECK(near(max(trained), {0.5}, 0));
}

TEST_CASE("a 16-bit loop of scatters and gathers widens its gradient once") {
  const Tensor row = ones({1, 64}, DType::bfloat16);
  GradientTape tape;
  tape.watch(row);
  Tensor z = zeros({4096, 64}, DType::bfloat16);
  for (int i = 1; i < 50; ++i) {
    const Tensor next = gather(z, tensor<int>({i - 1})) + row;
    z = reshape(scatter_add(std::move(z), tensor<int>({i}), next), {4096, 64});
  }
  const Tensor loss = sum(z * ones_like(z));
  // The gradient and its float32 copy, which every step updates in place.
  CHECK(extra_bytes([&] { CHECK(near(tape.gradient(loss, row), Values(64, 1224), 0)); }) < 2 * mib - mib / 4);
}
