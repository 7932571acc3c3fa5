// tape's side of side_by_side.py, and the twin of torch_worker.py: bench_gpu cuda|cpu
// It prints what it is. Then it answers each line "NAME SCALE SECONDS" with a line of JSON, or fails.
#include <tape/tape.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>

#include "../harness.h"
#include "large_workloads.h"

namespace bench::gpu {
namespace {

constexpr int warm_up_steps = 4;

ReadyStep ready_step(const std::string& name, std::int64_t scale) {
  if (const auto step = set_up_large(name, scale)) return *step;
  for (const Workload& workload : workloads()) {
    if (workload.name != name) continue;
    Inputs inputs;
    const auto factor = static_cast<double>(scale);
    return {workload.set_up(inputs, scale).run, factor * workload.bytes_moved, factor * workload.flops};
  }
  throw std::invalid_argument("there is no workload " + name);
}

double seconds_a_step(const ReadyStep& step, std::int64_t count) {
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < count; ++i) step.run();
  tape::synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
         static_cast<double>(count);
}

void report(const std::string& name, std::int64_t scale, double seconds) {
  tape::reset_peak_memory();
  const std::size_t bytes_before = tape::memory_stats().live_bytes;
  const ReadyStep step = ready_step(name, scale);
  seconds_a_step(step, warm_up_steps);
  const auto count = 1 + static_cast<std::int64_t>(seconds / seconds_a_step(step, 2));
  std::array<double, 3> times{};
  for (double& time : times) time = seconds_a_step(step, count);
  std::ranges::sort(times);
  std::cout << R"({"microseconds": )" << 1e6 * times[1] << R"(, "peak_bytes": )"
            << tape::memory_stats().peak_bytes - bytes_before << R"(, "bytes_moved": )" << step.bytes_moved
            << R"(, "flops": )" << step.flops << "}\n";
}

void answer_lines(tape::Device device) {
  const tape::DeviceScope scope(device);
  tape::set_num_threads(1);
  (tape::ones({2}) + 1).to_vector<float>();  // so that an unusable device fails before the greeting
  std::cout << tape::build_info() << '\n' << std::flush;
  std::string name;
  std::int64_t scale = 0;
  for (double seconds = 0; std::cin >> name >> scale >> seconds; std::cout << std::flush) {
    report(name, scale, seconds);
    tape::release_cached_memory();
  }
}

}  // namespace
}  // namespace bench::gpu

int main(int argc, char** argv) try {
  const std::string device = argc == 2 ? argv[1] : "";
  if (device != "cuda" && device != "cpu") throw std::invalid_argument("usage: bench_gpu cuda|cpu");
  bench::gpu::answer_lines(device == "cuda" ? tape::Device::cuda() : tape::Device::cpu());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
