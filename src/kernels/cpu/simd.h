// The inner loops, on contiguous arrays. simd/ is compiled once for each instruction set, and one of the
// results is chosen at run time. Everything about strides, threads and memory stays outside.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/common/philox.h"
#include "kernels/cpu/threaded_code.h"
#include "tape/core/backend.h"

namespace tape::detail::cpu {

struct Block {
  std::byte* data;
  std::int64_t row_step, column_step;  // in bytes
};

// An op of two inputs, of which one has a number for each row. Rows are contiguous, and steps count bytes.
struct NumberRows {
  const std::byte *x, *numbers;
  std::byte* out;
  std::int64_t columns;
  bool has_wide_numbers;  // float32, beside 16-bit floats
  std::int64_t rows = 1, x_step = 0, number_step = 0, out_step = 0;
};
using NumberLoop = void (*)(const NumberRows& rows);

// Matrices whose rows are folded into one. Strides count elements.
struct Folded {
  const void* data;
  std::int64_t rows, row_stride, columns;
  std::int64_t matrices = 1, matrix_stride = 0;
  const void* factors = nullptr;  // for a sum of plain products; they lie as `data` does
};
// The results of floats are written as double. Their bits depend only on the values of their own column.
using ReduceLoop = void (*)(const Folded& x, void* out);

struct RowArguments {
  std::array<const void*, 3> inputs;
  void* out;
  std::int64_t width;
  double epsilon;
  // If one is not 0, that input lies as [..., width, plane]. Only for rows up to
  // Thresholds::widest_crossed_row.
  std::array<std::int64_t, 3> planes{};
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
// How a product's sums meet what its result holds.
enum class Joining : std::uint8_t { replaces, adds, subtracts };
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
  Joining joining = Joining::replaces;  // the others are for floats, with neither of those
  // Beside a float32 result, b may have 16 bits. Only oneDNN takes such an a, and then both are bfloat16.
  DType a_dtype = dtype, b_dtype = dtype;
};

// An op on a layer's results. Its other inputs are numbers if `row_step` is negative, and otherwise rows.
struct LayerEnding {
  ElementOp op;
  std::array<const float*, 2> operands;
  std::int64_t row_step;
};
// Each row of `out` is a pixel, whose patch of the NHWC image x meets the [depth, columns] weights. A product
// is the case of a 1x1 window.
struct LayerArguments {
  Window window;
  std::int64_t height, width, channels, pixel_step, result_height, result_width;
  std::int64_t depth, columns;
  const float* x;
  MatrixOperand weights;
  const float* packed;  // stands for the weights, unless it is null
  float* out;
  const LayerEnding* endings;
  std::size_t ending_count;
};
struct Span {
  std::int64_t first, last;
};
struct LayerLoops {
  std::int64_t panel_width;  // a Span of columns starts at a multiple of it
  std::int64_t (*packed_size)(std::int64_t depth, std::int64_t columns);
  void (*pack)(const MatrixOperand& weights, std::int64_t depth, std::int64_t columns, float* to);
  // The floats of workspace that weights need if they are not packed.
  std::int64_t (*workspace_size)(const LayerArguments& layer);
  void (*multiply)(const LayerArguments& layer, Span rows, Span columns, float* workspace);
  // With dense weights of [taps, channels]. A line is one row of one image of the result.
  void (*convolve_depthwise)(const LayerArguments& layer, Span lines);
};

// Replaces b with the x of t x = b, where t is lower triangular. Steps count elements, and may be negative.
struct Substitution {
  const void* t;
  std::int64_t down, across, order;
  bool unit_diagonal;
  void* b;
  std::int64_t b_step, columns;
};
using SubstitutionLoop = void (*)(const Substitution& system);

// Takes rows x and y to (cosine x + sine y, cosine y - sine x).
struct Rotation {
  double cosine, sine;
};
// What orthogonal factors are made with. Rows are `row_step` apart.
struct OrthogonalLoops {
  double (*dot)(const double* a, const double* b, std::int64_t count);
  // Takes each row x to x - weight (x . normal) normal.
  void (*reflect)(const double* normal, double weight, double* x, std::int64_t rows, std::int64_t row_step,
                  std::int64_t columns);
  // Rotation i acts on rows i and i + 1, in that order.
  void (*rotate)(const Rotation* rotations, std::int64_t count, double* x, std::int64_t row_step,
                 std::int64_t columns);
};

// Each row of `out` is its row of `base`, plus rows of `source` in their order. Row i has those that are
// listed in `sources` from ends[i - 1] up to ends[i].
struct RowSums {
  const std::byte* base;
  std::byte* out;
  const std::byte* source;
  const std::int32_t* sources;  // edge_lookahead more follow the last
  const std::int32_t* ends;
  std::int64_t width;
};
using RowSumLoop = void (*)(const RowSums& sums, std::int64_t first_row, std::int64_t last_row);

// Dense NHWC arrays. A line is one row of one image, of whichever of the two is written.
struct PoolArguments {
  Window window;
  std::int64_t height, width, channels, result_height, result_width;
  const void* x;
  const std::int32_t* choices;
  void* out;
};
using PoolLoop = void (*)(PoolOp op, const PoolArguments& arguments, std::int64_t first_line,
                          std::int64_t last_line);

// The weighted sum of `count` neighbouring rows.
struct Blend {
  std::int64_t first, count;
  const double* weights;
};
// From dense [outer, given, inner] to [outer, made, inner], whose rows are counted across `outer`.
struct BlendArguments {
  const Blend* blends;
  std::int64_t given, made, inner;
  const void* x;
  void* out;
};
using BlendLoop = void (*)(const BlendArguments& arguments, std::int64_t first_row, std::int64_t last_row);

// Writes elements [first, last) of one generator's draw, where `first` starts a block of its sampler.
using RandomLoop = void (*)(const Distribution& distribution, DType dtype, const RngState& state,
                            std::int64_t first, std::int64_t last, void* elements);

// Floats. Element (i, j) of entry t is at t * entry + i * row + j * column.
struct TinyMatrices {
  const void* data;
  std::int64_t entry, row, column;
};
// out[t] = a[t] b[t], and is dense.
struct TinyProducts {
  DType dtype;
  std::int64_t m, n, k;
  TinyMatrices a, b;
  void* out;
};

// The products of some queries with some keys, in float32 or float64. The steps of Blocks count bytes.
struct ScoreTile {
  void* scores;
  std::int64_t rows, columns, leading;
  std::int64_t visible;  // row i sees at most this many columns, plus i
  Block bias, mask;      // their data may be null
  // For each row: what is subtracted from its scores, and the sum of their exponentials.
  void* notes;
  bool zeros_absorb;
};
struct AttentionLoops {
  // Turns the scores into weights among all the keys so far. The notes take them in, and the dense rows of
  // `results` shrink to the share that is left for the earlier keys.
  void (*weigh)(const ScoreTile& tile, void* results, std::int64_t width);
  // Turns the scores into weights, by finished notes. `slopes`, which may be null, lie as the scores do, and
  // go from the weights' gradient to that of the scores. `means` has each row's weighted mean of them.
  void (*pull_back)(const ScoreTile& tile, void* slopes, const void* means);
};

// The lookups give null where there is no loop. Only conversions, reductions and `where` take 16-bit floats.
struct SimdKernels {
  const char* name;
  const char* eigen_version;
  bool has_libmvec;
  ElementLoop (*element_loop)(ElementOp op, DType dtype);
  ElementLoop (*half_loop)(ElementOp op, DType dtype);  // for operands that all have 16 bits
  NumberLoop (*number_loop)(ElementOp op, DType dtype, int number_input);
  ElementLoop (*convert_loop)(DType from, DType to);
  void (*move_block)(Block from, Block to, std::int64_t rows, std::int64_t columns,
                     std::int64_t element_bytes);
  void (*write_ramp)(std::uint64_t start, std::uint64_t step, std::int64_t count, std::uint64_t* out);
  ReduceLoop (*reduce_loop)(Reduction reduction, DType dtype);
  ReduceLoop (*product_sum_loop)(DType dtype);
  RowLoop (*row_loop)(RowOp op, DType dtype);
  UpdateLoop (*update_loop)(UpdateStep::Rule rule, DType dtype);
  RowSumLoop (*row_sum_loop)(DType dtype);
  SubstitutionLoop (*substitution_loop)(DType dtype);
  const OrthogonalLoops& (*orthogonal_loops)();
  PoolLoop (*pool_loop)(DType dtype);
  BlendLoop (*blend_loop)(DType dtype);
  RandomLoop random;
  void (*tiny_products)(const TinyProducts& products, std::int64_t first, std::int64_t last);
  const AttentionLoops& (*attention_loops)(DType dtype);
  Handler (*chain_step)(ChainWalk walk, ChainStep::Task task, DType dtype);
  ChainLoop (*chain_loop)(ChainWalk walk, DType dtype);
  SmallEntry (*small_entry)(const SmallInstruction& instruction, Passed passed);
  SmallRun run_small;
  std::int64_t vector_bytes;
  // The bytes of workspace that suffice for the product, or for any band of its rows or columns.
  std::int64_t (*gemm_workspace)(const Gemm& product);
  void (*gemm)(const Gemm& product, std::byte* workspace);
  const LayerLoops& (*layer_loops)();
};

const SimdKernels& simd();
// Whether TAPE_CPU=baseline asks for the portable code alone.
bool baseline_forced();
// Whether TAPE_CPU sets no limit.
bool cpu_is_unlimited();

}  // namespace tape::detail::cpu

// C names, so that the build can hide every other symbol of those objects.
extern "C" const tape::detail::cpu::SimdKernels* tape_simd_baseline();
extern "C" const tape::detail::cpu::SimdKernels* tape_simd_avx2();
// Replaces the busiest loops in a copy of the AVX2 kernels.
extern "C" void tape_simd_avx512(tape::detail::cpu::SimdKernels* kernels);
