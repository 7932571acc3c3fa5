// Tensors may be made before main, outlive it, and die on any thread.
#include <thread>

#include "embedding/host.h"

namespace {

using namespace tape;

// Made before the library's own globals, so it ends after them and after every tensor below.
struct LastWord {
  ~LastWord() {  // NOLINT(bugprone-exception-escape): that would fail the test, as it should
    expect(memory_stats().live_bytes == 0, "every tensor has been freed");
    expect(sum(ones({100'000})).item<int>() == 100'000, "ops work while globals are destroyed");
  }
};
[[gnu::init_priority(101)]] const LastWord last_word;
[[gnu::init_priority(102)]] const Tensor early = matmul(ones({64, 64}), ones({64, 64}));

const Variable global_weights(tensor({1, 2}));
Tensor outlives_its_tape;
thread_local Tensor ends_with_its_thread;

void differentiate_shared_weights() {
  ends_with_its_thread = Tensor();  // so that it is older than the thread's cache, and ends after it
  for (int step = 0; step < 200; ++step) {
    GradientTape tape;
    ends_with_its_thread = square(global_weights);
    expect(tape.gradient(sum(ends_with_its_thread), global_weights)[1].item<int>() == 4, "the slope is 4");
  }
  run_large_kernels(DType::float32);
}

}  // namespace

int main() {
  expect(early[0][0].item<int>() == 64, "ops work before main");
  set_num_threads(2);

  GradientTape tape;
  outlives_its_tape = sum(square(global_weights));
  {
    std::vector<std::jthread> threads;
    threads.reserve(2);
    for (int i = 0; i < 2; ++i) threads.emplace_back(differentiate_shared_weights);
    for (int i = 0; i < 20; ++i)
      threads.emplace_back([](const Tensor& /*dies_here*/) {}, exp(global_weights));
  }
  expect(tape.gradient(outlives_its_tape, global_weights)[0].item<int>() == 2, "the slope is 2");

  Tensor from_ended_thread;
  std::jthread([&] { from_ended_thread = ones({1000}) + 1; }).join();
  expect(sum(from_ended_thread).item<int>() == 2000, "a tensor outlives its thread");
}
