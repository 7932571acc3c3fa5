#include "kernels/cpu/simd.h"

#include <cstdlib>

#ifdef TAPE_WITH_AVX2
#include <cpuid.h>
#endif

#include "kernels/common/element_ops.h"
#include "tape/core/fail.h"
#include "tape/core/fork.h"

namespace tape::detail::cpu {
namespace {

using ElementLoops = std::array<ElementLoop, element_table.size() * dtype_count>;

ElementLoops list_element_loops() {
  ElementLoops loops{};
  for (std::size_t i = 0; i < loops.size(); ++i) {
    const auto op = static_cast<ElementOp>(i / dtype_count);
    const auto dtype = static_cast<DType>(i % dtype_count);
    loops[i] = simd().element_loop(op, dtype);
  }
  return loops;
}

enum class CpuLimit : std::uint8_t { none, avx2, baseline };

CpuLimit read_cpu_limit() {
  const char* setting = std::getenv("TAPE_CPU");
  const std::string_view choice = setting != nullptr ? setting : "";
  if (choice.empty() || choice == "auto") return CpuLimit::none;
  if (choice == "avx2") return CpuLimit::avx2;
  if (choice == "baseline") return CpuLimit::baseline;
  fail("TAPE_CPU is '{}', but must be 'auto', 'avx2' or 'baseline'", choice);
}

#ifdef TAPE_WITH_AVX2
// Not every compiler's __builtin_cpu_supports knows it.
bool has_f16c() {
  std::array<unsigned, 4> words{};
  return __get_cpuid(1, &words[0], &words[1], &words[2], &words[3]) != 0 && (words[2] & bit_F16C) != 0;
}
#endif

SimdKernels choose_kernels() {
  if (baseline_forced()) return *tape_simd_baseline();
#ifdef TAPE_WITH_AVX2
  __builtin_cpu_init();  // a global tensor may get here before the runtime has done it
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c()) {
    SimdKernels kernels = *tape_simd_avx2();
    if (cpu_is_unlimited() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
      tape_simd_avx512(&kernels);
    return kernels;
  }
#endif
  return *tape_simd_baseline();
}

}  // namespace

bool baseline_forced() { return made_once<read_cpu_limit>() == CpuLimit::baseline; }
bool cpu_is_unlimited() { return made_once<read_cpu_limit>() == CpuLimit::none; }

const SimdKernels& simd() { return made_once<choose_kernels>(); }

}  // namespace tape::detail::cpu

namespace tape::detail {

ElementLoop host_element_loop(ElementOp op, DType dtype) {
  const std::size_t index = static_cast<std::size_t>(op) * dtype_count + static_cast<std::size_t>(dtype);
  return made_once<cpu::list_element_loops>()[index];
}

}  // namespace tape::detail
