// The inner loops, on contiguous arrays. simd/ is compiled once for each instruction set, and one of the
// results is chosen at run time. Everything about strides, threads and memory stays outside.
#pragma once

#include <array>
#include <cstdint>

#include "tape/core/backend.h"

namespace tape::detail::cpu {

// Folds `rows` rows into `columns` results. Floats are accumulated, and written, as double.
using ReduceLoop = void (*)(const void* x, std::int64_t rows, std::int64_t row_stride, std::int64_t columns,
                            void* out);

struct RowArguments {
  std::array<const void*, 3> inputs;
  void* out;
  std::int64_t width;
  double epsilon;
};
using RowLoop = void (*)(const RowArguments& arguments, std::int64_t first_row, std::int64_t last_row);

struct UpdateArguments {
  UpdateStep step;
  const void* gradient;
  void* weights;
  std::array<void*, 2> moments;
};
using UpdateLoop = void (*)(const UpdateArguments& arguments, std::int64_t first, std::int64_t last);

// Row-major, or column-major if `transposed`, with `leading` elements from one line to the next.
struct MatrixOperand {
  const std::byte* data;
  std::int64_t leading;
  bool transposed;
};
// out[m, n] = a[m, k] b[k, n], with no extent 0.
struct Gemm {
  DType dtype;
  std::int64_t m, n, k;
  MatrixOperand a, b;
  std::byte* out;
  std::int64_t out_leading;
  // For floats: added to each row of the result, which then goes through relu if asked.
  const std::byte* addend = nullptr;
  std::int64_t addend_leading = 0;
  bool rectifies = false;
};

// Elementwise ops on a running value that stays in registers, a block at a time.
inline constexpr std::int64_t longest_chain_block = 256;  // in bytes
using ChainCode = void (*)();
struct ChainStep {
  enum class Form : std::uint8_t {
    load,
    store,
    running_first,  // `op` of the running value, and the operand if it takes two
    running_second,
    stop
  };
  ChainCode run;          // from SimdKernels::chain_step
  std::uint32_t operand;  // its place in a table of pointers
  std::int32_t mask;      // of the position: 0 for an operand that is one block of equal elements
};
using ChainLoop = void (*)(const ChainStep* steps, std::byte* const* operands, std::int64_t bytes);

// The lookups give null where there is no loop. Only conversions, reductions and `where` take 16-bit floats.
struct SimdKernels {
  const char* name;
  const char* eigen_version;
  ElementLoop (*element_loop)(ElementOp op, DType dtype);
  ElementLoop (*convert_loop)(DType from, DType to);
  ReduceLoop (*reduce_loop)(Reduction reduction, DType dtype);
  RowLoop (*row_loop)(RowOp op, DType dtype);
  UpdateLoop (*update_loop)(UpdateStep::Rule rule, DType dtype);
  ChainCode (*chain_step)(ChainStep::Form form, ElementOp op, DType dtype);
  ChainLoop (*chain_loop)(DType dtype);  // for a multiple of longest_chain_block
  // The bytes of workspace that suffice for the product, or for any band of its rows or columns.
  std::int64_t (*gemm_workspace)(const Gemm& product);
  void (*gemm)(const Gemm& product, std::byte* workspace);
};

const SimdKernels& simd();
// Whether TAPE_CPU=baseline asks for the portable code alone.
bool baseline_forced();

}  // namespace tape::detail::cpu

// C names, so that the build can hide every other symbol of those objects.
extern "C" const tape::detail::cpu::SimdKernels* tape_simd_baseline();
extern "C" const tape::detail::cpu::SimdKernels* tape_simd_avx2();
// Replaces the products in a copy of the AVX2 kernels.
extern "C" void tape_simd_avx512(tape::detail::cpu::SimdKernels* kernels);
