#include <Eigen/Core>

#include "kernels/cpu/simd/library_math.h"
#include "kernels/cpu/simd/loops.h"

#define TAPE_JOIN_TOKENS(a, b) a##b
#define TAPE_JOIN(a, b) TAPE_JOIN_TOKENS(a, b)
#define TAPE_QUOTE_TOKENS(text) #text
#define TAPE_QUOTE(text) TAPE_QUOTE_TOKENS(text)

extern "C" const tape::detail::cpu::SimdKernels* TAPE_JOIN(tape_simd_, TAPE_SIMD)() {
  namespace loops = tape::detail::cpu::TAPE_SIMD;
  static constexpr tape::detail::cpu::SimdKernels kernels = {
#if defined(__AVX2__) && defined(__FMA__)
      .name = "AVX2-FMA",
#elif defined(__AVX2__)
      .name = "AVX2",
#elif defined(__aarch64__)
      .name = "baseline (NEON)",
#else
      .name = "baseline",
#endif
#ifdef EIGEN_VERSION_STRING
      .eigen_version = "Eigen " EIGEN_VERSION_STRING,
#else
      .eigen_version = "Eigen " TAPE_QUOTE(EIGEN_WORLD_VERSION) "." TAPE_QUOTE(EIGEN_MAJOR_VERSION),
#endif
      .has_libmvec = loops::LibraryMath::is_vectorised,
      .element_loop = loops::find_element_loop,
      .half_loop = loops::find_half_loop,
      .number_loop = loops::find_number_loop,
      .convert_loop = loops::find_convert_loop,
      .move_block = loops::move_block,
      .write_ramp = loops::write_ramp,
      .reduce_loop = loops::find_reduce_loop,
      .product_sum_loop = loops::find_product_sum_loop,
      .row_loop = loops::find_row_loop,
      .update_loop = loops::find_update_loop,
      .row_sum_loop = loops::find_row_sum_loop,
#ifndef TAPE_WITHOUT_LINALG
      .substitution_loop = loops::find_substitution_loop,
      .orthogonal_loops = loops::find_orthogonal_loops,
#else
      .substitution_loop = nullptr,
      .orthogonal_loops = nullptr,
#endif
      .pool_loop = loops::find_pool_loop,
      .blend_loop = loops::find_blend_loop,
      .random = loops::draw_elements,
      .tiny_products = loops::multiply_tiny,
      .attention_loops = loops::find_attention_loops,
      .chain_step = loops::find_chain_step,
      .chain_loop = loops::find_chain_loop,
      .small_entry = loops::find_small_entry,
      .run_small = loops::run_small_steps,
      .vector_bytes = loops::register_bytes,
      .gemm_workspace = loops::product_workspace,
      .gemm = loops::multiply_matrices,
      .layer_loops = loops::find_layer_loops,
  };
  return &kernels;
}
