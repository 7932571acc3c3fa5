#include "kernels/cpu/simd.h"

#include <atomic>
#include <cstdlib>

#include "tape/core/fail.h"

namespace tape::detail::cpu {
namespace {

using ElementLoops = std::array<ElementLoop, element_op_count * dtype_count>;

constinit std::atomic<const ElementLoops*> listed_element_loops = nullptr;

ElementLoops list_element_loops() {
  ElementLoops loops{};
  for (std::size_t i = 0; i < loops.size(); ++i)
    loops[i] =
        simd().element_loop(static_cast<ElementOp>(i / dtype_count), static_cast<DType>(i % dtype_count));
  return loops;
}

[[gnu::noinline]] ElementLoop first_element_loop(std::size_t index) {
  static const ElementLoops loops = list_element_loops();
  listed_element_loops.store(&loops, std::memory_order_release);
  return loops[index];
}

enum class CpuLimit : std::uint8_t { none, avx2, baseline };

CpuLimit cpu_limit() {
  static const CpuLimit limit = [] {
    const char* setting = std::getenv("TAPE_CPU");
    const std::string_view choice = setting != nullptr ? setting : "";
    if (choice.empty() || choice == "auto") return CpuLimit::none;
    if (choice == "avx2") return CpuLimit::avx2;
    if (choice == "baseline") return CpuLimit::baseline;
    fail("TAPE_CPU is '{}', but must be 'auto', 'avx2' or 'baseline'", choice);
  }();
  return limit;
}

SimdKernels choose_kernels() {
  if (baseline_forced()) return *tape_simd_baseline();
#ifdef TAPE_WITH_AVX2
  __builtin_cpu_init();  // a global tensor may get here before the runtime has done it
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    SimdKernels kernels = *tape_simd_avx2();
    if (cpu_limit() == CpuLimit::none && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512dq"))
      tape_simd_avx512(&kernels);
    return kernels;
  }
#endif
  return *tape_simd_baseline();
}

}  // namespace

bool baseline_forced() { return cpu_limit() == CpuLimit::baseline; }

const SimdKernels& simd() {
  static const SimdKernels chosen = choose_kernels();
  return chosen;
}

}  // namespace tape::detail::cpu

namespace tape::detail {

ElementLoop host_element_loop(ElementOp op, DType dtype) {
  const std::size_t index = static_cast<std::size_t>(op) * dtype_count + static_cast<std::size_t>(dtype);
  const cpu::ElementLoops* loops = cpu::listed_element_loops.load(std::memory_order_acquire);
  return loops != nullptr ? (*loops)[index] : cpu::first_element_loop(index);
}

}  // namespace tape::detail
