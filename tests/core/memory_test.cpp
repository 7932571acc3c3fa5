#include <thread>

#include "support/checks.h"

namespace {

constexpr std::int64_t count = 100000;
constexpr std::size_t bytes = count * sizeof(float);

}  // namespace

TEST_CASE("live bytes are those requested, and come back") {
  const std::size_t before = memory_stats().live_bytes;
  CHECK(extra_bytes([] { return zeros({count}); }) == bytes + sizeof(float));
  {
    const Tensor small = zeros({3});
    CHECK(memory_stats().live_bytes == before + 12);
  }
  CHECK(memory_stats().live_bytes == before);
  CHECK(memory_stats().cached_bytes >= bytes);
  release_cached_memory();
  CHECK(memory_stats().cached_bytes < bytes);
}

TEST_CASE("the workspaces of idle threads do not count towards the peak") {
  const ThreadCount two(2);
  const Tensor images = ones({4, 32, 32, 8});
  for (std::int64_t filters = 4; filters <= 32; filters += 4) {
    reset_peak_memory();
    conv2d(images, ones({3, 3, 8, filters}));
    CHECK(extra_bytes([] { return zeros({count}); }) == bytes + sizeof(float));
  }
}

TEST_CASE("views copy nothing") {
  const Tensor x = zeros({100, 1000});
  CHECK(extra_bytes([&] {
          return Tensors{reshape(x, {1000, -1}),
                         transpose(x),
                         slice(x, 1, 3, 900, 2),
                         x[7],
                         flip(x, 0),
                         broadcast_to(x, {50, 100, 1000}),
                         reshape(slice(x, 1, 0, 500), {10, 10, 5, 100})};
        }) == 0);
}

TEST_CASE("an rvalue's buffer is reused, also through a view") {
  Tensor x = ones({count});
  CHECK(extra_bytes([&] { x = tanh(reshape(std::move(x) * 2, {10, -1})) + 1; }) < 100);
  CHECK(extra_bytes([&] { x -= 1; }) < 100);
  CHECK(near(x[0][0], {std::tanh(2.0)}));
}

TEST_CASE("reuse never changes a value that can still be seen") {
  Tensor x = tensor({1, 2, 3, 4});
  const Tensor seen = GENERATE(true, false) ? x : slice(x, 0, 0, 4);
  x += 1;
  CHECK(near(seen, {1, 2, 3, 4}));

  Tensor square = tensor({{1, 2}, {3, 4}});
  square += transpose(square);
  CHECK(near(square, {2, 5, 5, 8}));
  square *= square;
  CHECK(near(square, {4, 25, 25, 64}));

  const auto twice_used = [](Operand v) {
    const Tensor positive = relu(v);
    return positive + v;
  };
  CHECK(near(twice_used(tensor({-1, 2})), {-1, 4}));
}

TEST_CASE("an op that throws leaves its rvalue argument intact") {
  Tensor z = tensor({1, 2, 3});
  GradientTape tape;
  tape.watch(z);
  CHECK(throws<InvalidArgument>([&] { return z += ones({2}); }));
  CHECK(throws<IndexError>([&] { return scatter_add(std::move(z), tensor<int>({0, 3}), ones({2})); }));
  CHECK(throws<IndexError>(
      [&] { return tensor_scatter_max(std::move(z), tensor<int>({{0}, {-1}}), ones({2})); }));
  CHECK(tape.recorded_ops() == 0);
  CHECK(near(tape.gradient(z * z, z), {2, 4, 6}));
}

TEST_CASE("a steady training step asks the system for nothing") {
  Rng rng(1);
  Variable w(rng.normal({300, 200}));
  const Tensor x = rng.normal({64, 300});
  const auto step = [&] {
    GradientTape tape;
    w.assign_sub(0.01 * tape.gradient(mean(square(concat({tanh(matmul(x, w)), x}, 1))), w));
  };
  for (int i = 0; i < 3; ++i) step();
  const std::size_t allocations = memory_stats().system_allocations;
  for (int i = 0; i < 10; ++i) step();
  CHECK(memory_stats().system_allocations == allocations);
}

TEST_CASE("the cache stays bounded while sizes keep changing") {
  release_cached_memory();
  constexpr std::int64_t mebibyte = 1 << 20;
  for (std::int64_t size = 4 * mebibyte; size < 40 * mebibyte; size += size / 8) zeros({size}, DType::uint8);
  CHECK(memory_stats().cached_bytes < 120 * mebibyte);
  release_cached_memory();
}

TEST_CASE("tensors may die on another thread than their own") {
  const std::size_t before = memory_stats().live_bytes;
  Tensors made;
  std::thread([&] {
    for (int i = 0; i < 100; ++i) made.push_back(full({i * 50}, i));
  }).join();
  CHECK(near(made[7][0], {7}));
  std::thread([&] { made.clear(); }).join();
  CHECK(memory_stats().live_bytes == before);
}
