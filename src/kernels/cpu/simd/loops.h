// The parts of one SimdKernels. TAPE_SIMD names the instruction set that this folder is being compiled for.
#pragma once

#include "kernels/cpu/simd.h"

#ifndef TAPE_SIMD
#define TAPE_SIMD baseline
#endif

namespace tape::detail::cpu::TAPE_SIMD {

#ifdef TAPE_WIDE_REGISTERS
inline constexpr int register_bytes = 64;
#elif defined(__AVX2__)
inline constexpr int register_bytes = 32;
#else
inline constexpr int register_bytes = 16;
#endif

ElementLoop find_element_loop(ElementOp op, DType dtype);
ElementLoop find_half_loop(ElementOp op, DType dtype);
NumberLoop find_number_loop(ElementOp op, DType dtype, int input);
ElementLoop find_convert_loop(DType from, DType to);
void move_block(Block from, Block to, std::int64_t rows, std::int64_t columns, std::int64_t element_bytes);
void write_ramp(std::uint64_t start, std::uint64_t step, std::int64_t count, std::uint64_t* out);
ReduceLoop find_reduce_loop(Reduction reduction, DType dtype);
ReduceLoop find_product_sum_loop(DType dtype);
RowLoop find_row_loop(RowOp op, DType dtype);
UpdateLoop find_update_loop(UpdateStep::Rule rule, DType dtype);
RowSumLoop find_row_sum_loop(DType dtype);
SubstitutionLoop find_substitution_loop(DType dtype);
const OrthogonalLoops& find_orthogonal_loops();
PoolLoop find_pool_loop(DType dtype);
BlendLoop find_blend_loop(DType dtype);
void draw_elements(const Distribution& distribution, DType dtype, const RngState& state, std::int64_t first,
                   std::int64_t last, void* elements);
void multiply_tiny(const TinyProducts& products, std::int64_t first, std::int64_t last);
const AttentionLoops& find_attention_loops(DType dtype);
SmallEntry find_small_entry(const SmallInstruction& instruction, Passed passed);
const SmallStep* run_small_steps(const SmallStep* first, std::byte* registers, const SmallContext& context);
Handler find_chain_step(ChainWalk walk, ChainStep::Task task, DType dtype);
ChainLoop find_chain_loop(ChainWalk walk, DType dtype);
std::int64_t product_workspace(const Gemm& product);
void multiply_matrices(const Gemm& product, std::byte* workspace);
const LayerLoops& find_layer_loops();
// For rows and columns of layer.out, from ending `first` on.
void end_layer(const LayerArguments& layer, std::size_t first, Span rows, Span columns);
void convolve_depthwise(const LayerArguments& layer, Span lines);

}  // namespace tape::detail::cpu::TAPE_SIMD
