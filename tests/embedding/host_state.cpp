// The library leaves its host's threads, OpenMP settings and floating-point mode alone.
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <cfenv>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "embedding/host.h"

namespace {

constinit std::atomic<int> threads_started = 0;

unsigned vector_mode() {
#ifdef __x86_64__
  return _mm_getcsr() & ~unsigned{_MM_EXCEPT_MASK};  // the sticky flags are results, not settings
#else
  return 0;
#endif
}

std::array<long, 7> host_settings() {
  omp_sched_t schedule{};
  int chunk = 0;
  omp_get_schedule(&schedule, &chunk);
  return {omp_get_max_threads(), omp_get_dynamic(), omp_get_max_active_levels(), schedule, chunk,
          std::fegetround(),     vector_mode()};
}

void run_and_compare_settings() {
  const auto before = host_settings();
  run_large_kernels(tape::DType::float32);
  run_large_kernels(tape::DType::float64);
  expect(host_settings() == before, "the host's settings are as they were");
}

}  // namespace

// Counts even a thread that has ended by the time that anyone looks.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*start)(void*),
                              void* argument) noexcept {
  ++threads_started;
  const auto real = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return real(thread, attributes, start, argument);
}

int main() {
  expect(threads_started == 0, "loading starts no thread");
  const volatile float subnormal = 1e-40F;
  expect(subnormal * 2 > 0 && std::fegetround() == FE_TONEAREST, "loading keeps the floating-point mode");

  omp_set_num_threads(5);
  omp_set_max_active_levels(3);
  omp_set_schedule(omp_sched_guided, 7);
  tape::set_num_threads(1);
  run_and_compare_settings();
  expect(threads_started == 0, "set_num_threads(1) starts no thread");

  tape::set_num_threads(2);
  run_and_compare_settings();
  expect(threads_started == 1, "set_num_threads(2) starts one thread");

  omp_set_dynamic(1);
  std::fesetround(FE_TOWARDZERO);
#ifdef __x86_64__
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
  run_and_compare_settings();

  omp_set_dynamic(0);
#pragma omp parallel num_threads(2)
  run_and_compare_settings();
  expect(threads_started == 1, "inside the host's parallel region, ops start no thread");
}
