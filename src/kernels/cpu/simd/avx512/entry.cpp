// Only what is bound by arithmetic is compiled for AVX-512, so that the library stays small.
#include "kernels/cpu/simd/loops.h"

namespace tape::detail::cpu::TAPE_SIMD {

void move_block(Block from, Block to, std::int64_t rows, std::int64_t columns, std::int64_t element_bytes) {
  tape_simd_avx2()->move_block(from, to, rows, columns, element_bytes);
}

}  // namespace tape::detail::cpu::TAPE_SIMD

extern "C" void tape_simd_avx512(tape::detail::cpu::SimdKernels* kernels) {
  namespace loops = tape::detail::cpu::TAPE_SIMD;
  kernels->name = "AVX2-FMA with AVX-512";
  kernels->element_loop = loops::find_element_loop;
  kernels->number_loop = loops::find_number_loop;
  kernels->convert_loop = loops::find_convert_loop;
  kernels->reduce_loop = loops::find_reduce_loop;
  kernels->product_sum_loop = loops::find_product_sum_loop;
  kernels->row_loop = loops::find_row_loop;
  kernels->substitution_loop = loops::find_substitution_loop;
  kernels->orthogonal_loops = loops::find_orthogonal_loops;
  kernels->random = loops::draw_elements;
  kernels->attention_loops = loops::find_attention_loops;
  kernels->chain_step = loops::find_chain_step;
  kernels->chain_loop = loops::find_chain_loop;
  kernels->gemm_workspace = loops::product_workspace;
  kernels->gemm = loops::multiply_matrices;
  kernels->layer_loops = loops::find_layer_loops;
}
