// With Google Benchmark's flags, it times "NAME/threads:N/scale:N". The other uses serve compare.py:
//   describe                          the engine, and the workloads' names
//   heap NAME THREADS                 allocations in a steady step, and the peak heap and resident memory
//   pair NAME THREADS SCALE SECONDS   microseconds of an eager step, a compiled one and its first call
//   time NAME THREADS SECONDS         the median microseconds of a step
//   write NAME FILE                   stores the workload's results
//   compare NAME FILE                 prints their largest relative distance from stored ones
//   checksum NAME                     prints a weighted sum of them
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <thread>

#include "harness.h"

namespace bench {
namespace {

constexpr int warm_up_steps = 3;

Step set_up(const std::string& name, std::int64_t scale = 1) {
  for (const Workload& workload : workloads()) {
    Inputs inputs;
    if (workload.name == name) return workload.set_up(inputs, scale);
  }
  throw std::invalid_argument("there is no workload " + name);
}

void time_workload(benchmark::State& state, const Workload& workload) {
  // Google Benchmark calls this several times to find the count of iterations, and set-up is slow.
  static std::pair<std::string, std::int64_t> prepared;
  static Step step;
  use_threads(static_cast<int>(state.range(0)));
  const std::int64_t scale = state.range(1);
  if (std::exchange(prepared, {workload.name, scale}) != std::pair(workload.name, scale)) {
    step = {};
    step = set_up(workload.name, scale);
    for (int i = 0; i < warm_up_steps; ++i) step.run();
  }
  step.run();
  for ([[maybe_unused]] const auto iteration : state) step.run();
  const auto rate = [&](double amount) {
    return benchmark::Counter(amount, benchmark::Counter::kIsIterationInvariantRate);
  };
  if (workload.bytes_moved > 0 && scale == 1) state.counters["bytes"] = rate(workload.bytes_moved);
  if (workload.flops > 0 && scale == 1) state.counters["flops"] = rate(workload.flops);
}

int run_google_benchmark(int argc, char** argv) {
  Indices thread_counts;
  for (std::int64_t count = 1; count <= std::max(2U, std::thread::hardware_concurrency()); ++count)
    thread_counts.push_back(count);
  for (const Workload& workload : workloads()) {
    benchmark::RegisterBenchmark(workload.name.c_str(), time_workload, workload)
        ->ArgNames({"threads", "scale"})
        ->ArgsProduct({thread_counts, {1, 10}})
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}

// Not getrusage(), whose figure starts at that of the parent process.
std::int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  std::int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

void report_heap(const std::string& name, int threads) {
  constexpr int counted_steps = 5;
  use_threads(threads);
  start_counting_heap();
  const Step step = set_up(name);
  for (int i = 0; i < 2 * warm_up_steps; ++i) step.run();
  const HeapUse before = heap_use();
  for (int i = 0; i < counted_steps; ++i) step.run();
  const HeapUse after = heap_use();
  std::cout << static_cast<double>(after.allocations - before.allocations) / counted_steps << ' '
            << after.peak_bytes << ' ' << peak_resident_bytes() << '\n';
}

double microseconds_of(const Step& step, std::int64_t runs = 1) {
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < runs; ++i) step.run();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
         static_cast<double>(runs);
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// The two take short turns, so that a slow spell of the machine touches both alike.
void report_pair(const std::string& name, int threads, std::int64_t scale, double seconds) {
  constexpr double turn_microseconds = 5000;
  constexpr std::size_t least_turns = 5;
  use_threads(threads);
  const Step eager = set_up(name, scale);
  microseconds_of(eager, warm_up_steps);
  const Step compiled = eager.compiled();
  const double first_call = microseconds_of(compiled);
  const auto runs = static_cast<std::int64_t>(std::ceil(turn_microseconds / microseconds_of(eager)));
  std::vector<double> eager_times, compiled_times;
  for (double spent = 0; spent < 1e6 * seconds || eager_times.size() < least_turns;) {
    for (const auto& [step, times] :
         {std::pair(&eager, &eager_times), std::pair(&compiled, &compiled_times)}) {
      step->run();
      times->push_back(microseconds_of(*step, runs));
    }
    spent += eager_times.back() * static_cast<double>(runs);
  }
  std::cout << median_of(eager_times) << ' ' << median_of(compiled_times) << ' ' << first_call << '\n';
}

void report_median(const std::string& name, int threads, double seconds) {
  use_threads(threads);
  const Step step = set_up(name);
  step.run();
  std::vector<double> times;
  double spent = 0;
  while (spent < 1e6 * seconds) spent += times.emplace_back(microseconds_of(step));
  std::cout << median_of(times) << '\n';
}

void write_results(const std::string& name, const std::string& path) {
  std::ofstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  for (const Floats& values : set_up(name).results())
    file.write(reinterpret_cast<const char*>(values.data()),
               std::ssize(values) * std::ptrdiff_t{sizeof(float)});
}

void compare_results(const std::string& name, const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  double worst = 0;
  for (const Floats& values : set_up(name).results()) {
    Floats stored(values.size());
    file.read(reinterpret_cast<char*>(stored.data()), std::ssize(stored) * std::ptrdiff_t{sizeof(float)});
    double distance = 0;
    double length = 1e-60;
    for (std::size_t i = 0; i < values.size(); ++i) {
      distance += std::pow(double{values[i]} - stored[i], 2);
      length += std::pow(double{stored[i]}, 2);
    }
    worst = std::isnan(distance) ? HUGE_VAL : std::max(worst, std::sqrt(distance / length));
  }
  if (file.peek() != std::ifstream::traits_type::eof())
    throw std::runtime_error("the other side has more results");
  std::cout << worst << '\n';
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  using namespace bench;
  const std::string command = argc > 1 ? argv[1] : "";
  if (command == "describe") {
    std::cout << engine_description() << '\n';
    for (const Workload& workload : workloads()) std::cout << workload.name << '\n';
  } else if (command == "heap" && argc == 4) {
    report_heap(argv[2], std::stoi(argv[3]));
  } else if (command == "pair" && argc == 6) {
    report_pair(argv[2], std::stoi(argv[3]), std::stoi(argv[4]), std::stod(argv[5]));
  } else if (command == "time" && argc == 5) {
    report_median(argv[2], std::stoi(argv[3]), std::stod(argv[4]));
  } else if (command == "write" && argc == 4) {
    write_results(argv[2], argv[3]);
  } else if (command == "compare" && argc == 4) {
    compare_results(argv[2], argv[3]);
  } else if (command == "checksum" && argc == 3) {
    std::cout << std::setprecision(17) << set_up(argv[2]).checksum() << '\n';
  } else {
    return run_google_benchmark(argc, argv);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
