// Only the products and the chains are compiled for AVX-512: they are most of a training step, and the
// library stays small.
#include "kernels/cpu/simd/loops.h"

extern "C" void tape_simd_avx512(tape::detail::cpu::SimdKernels* kernels) {
  namespace loops = tape::detail::cpu::TAPE_SIMD;
  kernels->name = "AVX2-FMA with AVX-512 products";
  kernels->chain_step = loops::find_chain_step;
  kernels->chain_loop = loops::find_chain_loop;
  kernels->gemm_workspace = loops::product_workspace;
  kernels->gemm = loops::multiply_matrices;
}
