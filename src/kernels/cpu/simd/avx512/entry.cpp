// Only the products, the chains and a few functions are compiled for AVX-512: they are most of the time, and
// the library stays small.
#include "kernels/cpu/simd/loops.h"

extern "C" void tape_simd_avx512(tape::detail::cpu::SimdKernels* kernels) {
  namespace loops = tape::detail::cpu::TAPE_SIMD;
  kernels->name = "AVX2-FMA with AVX-512 products";
  kernels->wide_element_loop = loops::find_wide_element_loop;
  kernels->chain_step = loops::find_chain_step;
  kernels->chain_loop = loops::find_chain_loop;
  kernels->gemm_workspace = loops::product_workspace;
  kernels->gemm = loops::multiply_matrices;
}
