// Each case needs a process of its own, and some an environment: any_host CASE [NUMBER].
#include <omp.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <cfenv>
#include <map>
#include <thread>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include "embedding/host.h"
#include "tape/core/cpu_quota.h"

namespace {

using namespace tape;

bool all_equal(const Tensor& x, double value) { return all(equal(x, value)).item<bool>(); }

// Through oneDNN's threads and through our own.
void check_products(int /*unused*/) {
  set_num_threads(4);
  expect(all_equal(matmul(ones({600, 600}), ones({600, 600})), 600), "a large product is whole");
  for (const int batch : {1, 7, 8}) {
    const Tensor images = ones({batch, 30, 30, 32});
    const auto [y, slope] = vjp([&](const Tensor& w) { return conv2d(images, w); }, ones({3, 3, 32, 32}),
                                ones({batch, 28, 28, 32}));
    expect(all_equal(y, 288) && all_equal(slope, batch * 28 * 28),
           "a convolution and its gradient are whole");
  }
  run_large_kernels(DType::float32);
}

void check_thread_count(int expected) {
  if (expected > 0) return expect(num_threads() == expected, "the environment sets the count of threads");
  const bool one_cpu = omp_get_num_places() <= 1 || detail::cpu_quota() == 1;
  expect(num_threads() > 1 || one_cpu, "binding threads to places leaves more than one");
}

// The other threads start cold, so that a fork may also meet them while they set things up.
void check_fork(int child_threads) {
  std::atomic<bool> done = false;
  const auto keep_busy = [&](const std::function<void(int)>& work) {
    return std::jthread([&, work] {
      for (int i = 0; !done; ++i) work(i);
    });
  };
  const auto differentiate = [](int i) {
    const auto same = [](const Tensors& in) { return in; };
    const auto back = [](const Tensors& g, const Tensors& /*in*/, const Tensors& /*out*/) { return g; };
    grad([&](const Tensor& x) { return sum(custom_op("same", {x}, same, back)[0]); })(ones({20'000 + i % 9}));
  };
  const std::array others = {
      keep_busy([](int i) { conv2d(ones({1, 8 + i % 200, 8, 4}), ones({3, 3, 4, 4})); }),
      keep_busy(differentiate)};
  for (int i = 0; i < 20; ++i) {
    if (i == 10) run_large_kernels(DType::float32);
    if (fork() == 0) {
      alarm(60);
      if (child_threads > 0) set_num_threads(child_threads);
      std::thread(differentiate, 0).join();
      memory_stats();
      _exit(all_equal(conv2d(ones({1, 300, 300, 4}), ones({3, 3, 4, 1})), 36) ? 0 : 1);
    }
    int status = 0;
    wait(&status);
    expect(status == 0, "a forked child works");
  }
  done = true;
}

// The workers are born in the usual mode.
void check_float_mode(int /*unused*/) {
  set_num_threads(2);
  run_large_kernels(DType::float32);
  const Tensor tiny = full({600, 600}, 1e-22);
  const Tensor images = reshape(tiny, {1, 150, 150, 16});
  const Tensor filter = full({3, 3, 16, 16}, 1e-22);
  const Tensor one = ones({600, 600});
  std::fesetround(FE_UPWARD);
  const Tensor above_one = one + tiny;
  std::fesetround(FE_TONEAREST);
  expect(all(above_one > 1).item<bool>(), "every thread rounds as its caller does");
#ifdef __x86_64__
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  const Tensors flushed = {tiny * tiny, matmul(tiny, tiny), conv2d(images, filter)};
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_OFF);
  for (const Tensor& x : flushed) expect(all_equal(x, 0), "every thread flushes to zero if its caller does");
#pragma omp parallel num_threads(2)
  expect(_MM_GET_FLUSH_ZERO_MODE() == _MM_FLUSH_ZERO_OFF, "the host's workers get their own mode back");
#endif
}

void check_release(int /*unused*/) {
  const double before = resident_megabytes();
  Tensors many;
  for (const int size : {1'000'000, 700'000}) {
    many.clear();
    for (int i = 0; i < 100; ++i) many.push_back(ones({size}));
  }
  const Tensor later = ones({123'456});
  many.clear();
  release_cached_memory();
  expect(resident_megabytes() < before + 30, "released memory is no longer resident");
}

// The limit rises in small steps, so that each allocation in turn is the one that fails. Nothing has run
// before, so oneDNN has still to generate its code.
void check_exhaustion(int /*unused*/) {
  set_num_threads(1);
  const Tensor matrix = ones({700, 700});
  const Tensor images = ones({2, 40, 40, 64});
  const Tensor filter = ones({3, 3, 64, 64});
  const auto run = [&] {
    return all_equal(matmul(matrix, matrix), 700) && all_equal(conv2d(images, filter), 576);
  };
  int refusals = 0;
  for (rlim_t spare = 0; spare < 100 << 20; spare += (1 << 17) + spare / 8) {
    release_cached_memory();
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    rlimit limit{pages * sysconf(_SC_PAGESIZE) + spare, RLIM_INFINITY};
    setrlimit(RLIMIT_AS, &limit);
    try {
      expect(run(), "the results are right under a limit");
    } catch (const OutOfMemory&) {
      ++refusals;
    }
    limit.rlim_cur = RLIM_INFINITY;
    setrlimit(RLIMIT_AS, &limit);
  }
  expect(refusals > 0 && run(), "running out is an OutOfMemory, after which the program goes on");
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(int)> cases = {
      {"products", check_products}, {"thread_count", check_thread_count},
      {"fork", check_fork},         {"float_mode", check_float_mode},
      {"release", check_release},   {"exhaustion", check_exhaustion}};
  expect(argc > 1, "a case is named");
  cases.at(argv[1])(argc > 2 ? std::stoi(argv[2]) : 0);
} catch (const std::exception& error) {
  expect(false, error.what());
}
