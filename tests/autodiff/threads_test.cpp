#include <memory>
#include <thread>

#include "support/checks.h"

TEST_CASE("threads share weights and tensors, each with its own tape") {
  const Variable w(tensor({1, 2}));
  const Tensor x = tensor({3, 4});
  Values totals(4);
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < 200; ++i) {
        GradientTape tape;
        tape.watch(x);
        totals[t] += sum(add_n(tape.gradient(w * x * t, {w, x}))).item<double>();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(totals == Values{0, 2000, 4000, 6000});
}

TEST_CASE("a tape records only its own thread, and learns of tensors that die on others") {
  const Variable w(tensor(2));
  GradientTape tape;
  const Tensor kept = w * w;
  Tensor doomed = exp(exp(w));
  Tensor foreign;
  std::thread([&] { foreign = std::move(doomed) * kept; }).join();
  CHECK(tape.recorded_ops() == 1);
  CHECK(near(tape.gradient(kept + foreign, w), {4}));
}

TEST_CASE("a tape refuses calls from another thread, but may be destroyed there") {
  const Variable w(tensor(2));
  auto tape = std::make_unique<GradientTape>();
  const Tensor y = exp(w);
  Verdict refused;
  std::thread([&] {
    refused = throws<GradientError>([&] { return tape->gradient(y, w); }, {"thread"});
    tape.reset();
  }).join();
  CHECK(refused);
  CHECK(near(slope([&](const Tensor& x) { return x * y / y; }, tensor(1)), {1}));
}

TEST_CASE("a tape and its tensors may outlive their thread") {
  const std::size_t before = memory_stats().live_bytes;
  std::unique_ptr<GradientTape> tape;
  Tensor y;
  std::thread([&] {
    const Variable w(ones({100}));
    tape = std::make_unique<GradientTape>();
    y = sum(exp(w));
  }).join();
  tape.reset();
  CHECK(near(y, {271.828183}));
  y = Tensor();
  CHECK(memory_stats().live_bytes == before);
}
