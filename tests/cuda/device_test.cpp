#include <sys/wait.h>
#include <unistd.h>
#include <numeric>
#include <span>
#include <thread>

#include "cuda/parity.h"

TEST_CASE("uploads of every size arrive, though their source changes at once", "[cuda]") {
  const DeviceScope scope(Device::cuda());
  // Together they fill the staging buffer more than once.
  const std::vector<int> counts = {0, 1, 32, 33, 1500000, 1500000, 2500000};
  Tensors uploaded;
  std::vector<int> source;
  for (const int count : counts) {
    source.resize(count);
    std::iota(source.begin(), source.end(), static_cast<int>(uploaded.size()));
    uploaded.push_back(from_span(source, {count}));
  }
  for (std::size_t i = 0; i < counts.size(); ++i) {
    source.resize(counts[i]);
    std::iota(source.begin(), source.end(), static_cast<int>(i));
    const bool arrived = uploaded[i].to_vector<int>() == source;
    CHECK(arrived);
  }
}

TEST_CASE("the device's pool counts its bytes, reuses them, and gives them back", "[cuda]") {
  const DeviceScope scope(Device::cuda());
  const std::size_t live = memory_stats().live_bytes;
  const auto step = [] { return sum(scatter_nd(picks({500, 1}, 9), ones({500, 4}), {9, 4})).item<int>(); };
  CHECK(step() == 2000);
  const std::size_t allocations = memory_stats().system_allocations;
  for (int i = 0; i < 5; ++i) step();
  CHECK(memory_stats().system_allocations == allocations);
  CHECK(extra_bytes([] { arange(0, 1001); }) == 8008);
  CHECK(memory_stats().live_bytes == live);
  CHECK(memory_stats().cached_bytes > 0);
  release_cached_memory();
  CHECK(memory_stats().cached_bytes == 0);
}

TEST_CASE("the device's cache stays bounded while sizes keep changing", "[cuda]") {
  const DeviceScope scope(Device::cuda());
  release_cached_memory();
  std::vector<std::uint8_t> source(std::size_t{40} << 20);
  // Each size is in a class of its own, and together they are 380 MiB.
  for (std::size_t mebibytes = 8; mebibytes <= 40; mebibytes += mebibytes < 16 ? 1 : mebibytes < 32 ? 2 : 4)
    from_span(std::span(source).first(mebibytes << 20), {mebibytes << 20});
  CHECK(memory_stats().cached_bytes < std::size_t{300} << 20);
  release_cached_memory();
}

TEST_CASE("a program goes on after the device runs out of memory", "[memory][cuda]") {
  const DeviceScope scope(Device::cuda());
  const Tensor kept = arange(0, 3) + 1;
  CHECK(throws<OutOfMemory>([] { return arange(0, std::int64_t{1} << 42); }, {"cuda:0", "out of memory"}));
  CHECK(near(kept * 2, {2, 4, 6}));
}

TEST_CASE("tensors and gradients pass between all devices", "[cuda]") {
  const Tensor x = tensor({1, 2, 3}).to(Device::cuda());
  const Device last = Device::cuda(cuda_device_count() - 1);
  const Tensor gradient =
      slope([&](const Tensor& v) { return square(square(v.to(last)).to(Device::cpu())); }, x);
  CHECK(gradient.device() == Device::cuda());
  CHECK(near(gradient, {4, 32, 108}));
  if (last != Device::cuda()) CHECK(throws<DeviceError>([&] { return x + x.to(last); }, {"cuda:0"}));
  CHECK(throws<DeviceError>([&] { return x.to(Device::cuda(cuda_device_count())); },
                            {"the count of CUDA devices"}));
}

TEST_CASE("threads share the devices", "[cuda]") {
  const Tensor shared = ones({8, 8}).to(Device::cuda());
  std::vector<int> totals(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(totals.size());
    for (int t = 0; t < std::ssize(totals); ++t) {
      threads.emplace_back([&, t] {
        const DeviceScope scope(Device::cuda(t % cuda_device_count()));
        const Tensor w = shared.to(default_device());
        for (int i = 0; i < 30; ++i) totals[t] += sum(gather(matmul(w, w * t), arange(0, 2))).item<int>();
      });
    }
  }
  CHECK(totals == std::vector<int>{0, 3840, 7680, 11520});
}

TEST_CASE("a forked child is told that it cannot use its parent's device", "[fork]") {
  const DeviceScope scope(Device::cuda());
  Tensor x = ones({3});
  const pid_t child = fork();
  if (child == 0) {
    const bool told = static_cast<bool>(throws<DeviceError>([&] { return x + x; }, {"forked"}));
    x = Tensor();
    _exit(told && cuda_device_count() == 0 ? 0 : 1);
  }
  int status = 1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(near(x + x, {2, 2, 2}));
}
