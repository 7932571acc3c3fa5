#include "kernels/cpu/simd.h"

#include <cstdlib>

#include "tape/core/fail.h"

namespace tape::detail::cpu {

bool baseline_forced() {
  static const bool forced = [] {
    const char* setting = std::getenv("TAPE_CPU");
    const std::string_view choice = setting != nullptr ? setting : "";
    if (!choice.empty() && choice != "auto" && choice != "baseline") {
      fail("TAPE_CPU is '{}', but must be 'auto' or 'baseline'", choice);
    }
    return choice == "baseline";
  }();
  return forced;
}

const SimdKernels& simd() {
  static const SimdKernels* const chosen = [] {
    if (baseline_forced()) return tape_simd_baseline();
#ifdef TAPE_WITH_AVX2
    __builtin_cpu_init();  // a global tensor may get here before the runtime has done it
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return tape_simd_avx2();
#endif
    return tape_simd_baseline();
  }();
  return *chosen;
}

ElementLoop element_loop(ElementOp op, DType dtype) {
  static const auto table = [] {
    std::array<ElementLoop, element_op_count * dtype_count> loops{};
    for (std::size_t i = 0; i < loops.size(); ++i) {
      loops[i] =
          simd().element_loop(static_cast<ElementOp>(i / dtype_count), static_cast<DType>(i % dtype_count));
    }
    return loops;
  }();
  return table[static_cast<std::size_t>(op) * dtype_count + static_cast<std::size_t>(dtype)];
}

}  // namespace tape::detail::cpu
