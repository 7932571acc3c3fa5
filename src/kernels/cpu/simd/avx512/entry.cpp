// Only the products are compiled for AVX-512: they are most of a training step, and the library stays small.
#include "kernels/cpu/simd/loops.h"

extern "C" void tape_simd_avx512(tape::detail::cpu::SimdKernels* kernels) {
  namespace loops = tape::detail::cpu::TAPE_SIMD;
  kernels->name = "AVX2-FMA with AVX-512 products";
  kernels->gemm_workspace = loops::product_workspace;
  kernels->gemm = loops::multiply_matrices;
}
