#include "fma_peak.h"

#include <cstdint>

#include "../least_time.h"

namespace bench {
namespace {

// About a tenth of a second, so that it is a rate that lasts.
constexpr std::int64_t rounds = 40'000'000;
// Enough to hide the latency, and few enough for sixteen registers.
constexpr int chains = 12;

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

// It gives the count of FLOP.
template <class Vector>
[[gnu::always_inline]] inline std::int64_t multiply_and_add() {
  constexpr int lanes = sizeof(Vector) / sizeof(float);
  volatile float unknown = 0.5F;
  const Vector factor = Vector{} + unknown;
  Vector sums[chains];
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < lanes; ++lane) unknown = unknown + sum[lane];
  }
  return 2 * rounds * chains * lanes;
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] std::int64_t with_avx512() { return multiply_and_add<Floats16>(); }
[[gnu::target("avx2,fma")]] std::int64_t with_avx2() { return multiply_and_add<Floats8>(); }
#endif

std::int64_t in_widest_registers() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return with_avx512();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2();
#endif
  return multiply_and_add<Floats4>();
}

}  // namespace

double fma_peak(int threads, double seconds) {
  std::int64_t flops = 0;
  const auto on_all_threads = [&] {
    flops = 0;
#pragma omp parallel num_threads(threads) reduction(+ : flops)
    flops += in_widest_registers();
  };
  const double microseconds = least_microseconds(on_all_threads, seconds);
  return 1e6 * static_cast<double>(flops) / microseconds;
}

}  // namespace bench
