// Add and every other elementwise op, and copies. The loops see only contiguous arrays: whatever is strided
// or broadcast passes through small buffers that stay in the first-level cache.
#include <algorithm>
#include <optional>

#include "kernels/common/element_ops.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/strided.h"
#include "tape/core/prefetch.h"

namespace tape::detail::cpu {
namespace {

constexpr std::int64_t tile_capacity = usual_thresholds.tile_elements;

using InputPointers = std::array<const void*, Tiling::most_operands - 1>;

// A loop, with the conversions to and from float32 that 16-bit operands need around it.
struct ElementKernel {
  ElementLoop loop = nullptr;
  ElementLoop widen = nullptr;
  ElementLoop narrow = nullptr;
  std::array<bool, Tiling::most_operands - 1> wide_already{};
  // Or else a loop for which the input `number` has one value for each row.
  NumberLoop number_loop = nullptr;
  std::size_t number = Tiling::most_operands;

  std::int64_t step_of(Views inputs, std::size_t i) const {
    return i == number ? 0 : size_of(inputs[i]->dtype);
  }

  void operator()(const InputPointers& inputs, std::size_t arity, void* out, std::int64_t count) const {
    if (number_loop != nullptr) {
      return number_loop({static_cast<const std::byte*>(inputs[1 - number]),
                          static_cast<const std::byte*>(inputs[number]), static_cast<std::byte*>(out), count,
                          wide_already[number]});
    }
    widen == nullptr ? loop(inputs.data(), out, count) : run_widened(inputs, arity, out, count);
  }

  void run_numbered_rows(const Tiling::Tile& tile) const {
    const Block& out = tile.blocks[0];
    const Block& x = tile.blocks[2 - number];
    const Block& numbers = tile.blocks[1 + number];
    number_loop({x.data, numbers.data, out.data, tile.columns, wide_already[number], tile.rows, x.row_step,
                 numbers.row_step, out.row_step});
  }

  [[gnu::noinline]] void run_widened(InputPointers inputs, std::size_t arity, void* out,
                                     std::int64_t count) const {
    std::array<std::array<float, tile_capacity>, Tiling::most_operands - 1> wide;
    for (std::size_t i = 0; i < arity; ++i) {
      if (wide_already[i]) continue;
      widen(&inputs[i], wide[i].data(), count);
      inputs[i] = wide[i].data();
    }
    loop(inputs.data(), narrow != nullptr ? wide[0].data() : out, count);
    if (narrow != nullptr) narrow(InputPointers{wide[0].data()}.data(), out, count);
  }
};

// Streaming saves nothing where the output is an input too, and so is read anyway.
bool streams_output(Views inputs, const View& out) {
  return Stores::streams(out) && out.dense &&
         std::ranges::none_of(inputs, [&](const View* x) { return x->data == out.data; });
}

class TileRunner {
 public:
  TileRunner(const ElementKernel& kernel, Views inputs, const View& out)
      : kernel_(kernel), operands_(inputs.size() + 1), stores_(streams_output(inputs, out)) {
    for (std::size_t i = 0; i < operands_; ++i)
      sizes_[i] = i == 0 ? size_of(out.dtype) : kernel.step_of(inputs, i - 1);
  }

  void run(const Tiling::Tile& tile) {
    std::array<Block, Tiling::most_operands> blocks = tile.blocks;
    bool flat = true;
    const bool takes_rows = kernel_.number_loop != nullptr && blocks[kernel_.number + 1].row_step != 0;
    for (std::size_t i = 0; i < operands_; ++i) {
      if (i == kernel_.number + 1) {
        flat = flat && blocks[i].row_step == 0;
        continue;
      }
      const std::int64_t row_bytes = tile.columns * sizes_[i];
      const bool gapless = tile.rows == 1 || blocks[i].row_step == row_bytes;
      const std::int64_t shortest_row = takes_rows                ? thresholds.shortest_numbered_row
                                        : blocks[i].row_step == 0 ? thresholds.shortest_unrepeated_row
                                                                  : thresholds.shortest_unpacked_row;
      const bool long_rows = tile.columns >= shortest_row;
      const bool contiguous_rows = blocks[i].column_step == sizes_[i] || tile.columns == 1;
      if (contiguous_rows && (gapless || long_rows)) {
        flat = flat && gapless;
        continue;
      }
      blocks[i] = {buffers_[i].data(), row_bytes, sizes_[i]};
      // A broadcast operand often shows the same elements as in the tile before.
      const Packed wanted{tile.blocks[i].data, tile.rows, tile.columns};
      if (i > 0 && std::exchange(packed_[i], wanted) != wanted)
        copy_block(tile.blocks[i], blocks[i], tile.rows, tile.columns, sizes_[i]);
    }
    const bool packs_output = blocks[0].data != tile.blocks[0].data;
    const bool streams =
        stores_.streamed() && !packs_output && (flat || tile.columns >= thresholds.shortest_unpacked_row);
    if (!flat && !streams && kernel_.number_loop != nullptr) {
      kernel_.run_numbered_rows({blocks, tile.rows, tile.columns});
    } else {
      run_rows(blocks, flat ? 1 : tile.rows, tile.columns * (flat ? tile.rows : 1), streams);
    }
    if (packs_output) copy_block(blocks[0], tile.blocks[0], tile.rows, tile.columns, sizes_[0]);
  }

 private:
  void run_rows(const std::array<Block, Tiling::most_operands>& blocks, std::int64_t rows, std::int64_t count,
                bool streams) {
    for (std::int64_t row = 0; row < rows; ++row) {
      InputPointers inputs{};
      for (std::size_t i = 1; i < operands_; ++i) inputs[i - 1] = blocks[i].data + row * blocks[i].row_step;
      std::byte* out = blocks[0].data + row * blocks[0].row_step;
      streams ? stream(inputs, out, count) : kernel_(inputs, operands_ - 1, out, count);
    }
  }

  // In short pieces, so that reading and writing overlap. They are staged in the output's buffer.
  void stream(InputPointers inputs, std::byte* out, std::int64_t count) {
    const std::int64_t piece_bytes = thresholds.streamed_piece_bytes;
    const auto misalignment =
        static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(out) % block_alignment);
    const std::int64_t whole_piece = piece_bytes / sizes_[0];
    for (std::int64_t piece = whole_piece - (misalignment & (piece_bytes - 1)) / sizes_[0]; count > 0;
         count -= std::exchange(piece, whole_piece)) {
      piece = std::min(piece, count);
      kernel_(inputs, operands_ - 1, buffers_[0].data(), piece);
      stream_bytes(buffers_[0].data(), out, piece * sizes_[0]);
      out += piece * sizes_[0];
      for (std::size_t i = 1; i < operands_; ++i) {
        inputs[i - 1] = static_cast<const std::byte*>(inputs[i - 1]) + piece * sizes_[i];
        prefetch(inputs[i - 1], 4 * piece_bytes, piece_bytes);
      }
    }
  }

  struct Packed {
    const std::byte* from;
    std::int64_t rows, columns;
    bool operator==(const Packed&) const = default;
  };

  alignas(block_alignment)
      std::array<std::array<std::byte, tile_capacity * sizeof(double)>, Tiling::most_operands> buffers_;
  ElementKernel kernel_;
  std::size_t operands_;
  Stores stores_;
  std::array<std::int64_t, Tiling::most_operands> sizes_{};
  std::array<Packed, Tiling::most_operands> packed_{};
};

[[gnu::noinline]] void run_tiled(const ElementKernel& kernel, Views inputs, const View& out,
                                 std::int64_t work) {
  // Narrower elements get longer tiles, which fill the same buffers.
  std::int64_t widest = kernel.widen != nullptr ? std::int64_t{sizeof(double)} : size_of(out.dtype);
  for (const View* x : inputs) widest = std::max<std::int64_t>(widest, size_of(x->dtype));
  const Tiling tiling(out, inputs, thresholds.tile_elements * (std::int64_t{sizeof(double)} / widest));
  parallel_for(tiling.tile_count(), work, [&](std::int64_t first, std::int64_t last) {
    TileRunner runner(kernel, inputs, out);
    tiling.for_tiles(first, last, [&](const Tiling::Tile& tile) { runner.run(tile); });
  });
}

// How many elements in a row of the output see the same element of x.
std::int64_t repeats_of(const View& x, const View& out) {
  std::int64_t repeats = 1;
  for (int axis = -1; -axis <= out.rank(); --axis) {
    if (-axis <= x.rank() && x.shape[axis] != 1 && x.strides[x.rank() + axis] != 0) break;
    repeats *= out.shape[axis];
  }
  return repeats;
}

bool is_one_run(const ElementKernel& kernel, Views inputs, const View& out) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const View& x = *inputs[i];
    if (i == kernel.number ? repeats_of(x, out) != out.size : !x.dense || x.size != out.size) return false;
  }
  return out.dense && kernel.widen == nullptr;
}

void run_elementwise(const ElementKernel& kernel, Views inputs, const View& out, std::int64_t cost) {
  if (out.size == 0) return;
  if (!is_one_run(kernel, inputs, out) || streams_output(inputs, out))
    return run_tiled(kernel, inputs, out, out.size * cost);
  parallel_for(out.size, out.size * cost, [&](std::int64_t first, std::int64_t last) {
    InputPointers pointers{};
    for (std::size_t i = 0; i < inputs.size(); ++i)
      pointers[i] = inputs[i]->data + first * kernel.step_of(inputs, i);
    kernel(pointers, inputs.size(), out.data + first * size_of(out.dtype), last - first);
  });
}

// Relative to copying an element.
constexpr std::int64_t cost_of(ElementOp op) {
  return traits_of(op).cost == ElementTraits::Cost::heavy ? 4 : 1;
}

bool is_constant_along_rows(const View& x, const View& other, const View& out) {
  const std::int64_t repeats = repeats_of(x, out);
  if (repeats == out.size) return true;
  // A tile's rows end with the last axis, unless every operand lets the axes merge.
  const bool merges = other.dense && other.size == out.size && out.dense;
  return repeats > 1 && (merges ? repeats : out.shape[-1]) >= thresholds.shortest_numbered_row;
}

// An input that is the same along whole rows is not spread out first.
std::optional<ElementKernel> kernel_with_number(ElementOp op, DType dtype, Views inputs, const View& out) {
  const auto is_whole = [&](const View* x) { return x->dense && x->size == out.size; };
  if (inputs.size() != 2 || std::ranges::all_of(inputs, is_whole)) return std::nullopt;
  for (const int i : {1, 0}) {
    if (inputs[1 - i]->dtype != dtype || !is_constant_along_rows(*inputs[i], *inputs[1 - i], out)) continue;
    ElementKernel kernel{.number_loop = simd().number_loop(op, dtype, i),
                         .number = static_cast<std::size_t>(i)};
    if (kernel.number_loop == nullptr) break;
    kernel.wide_already[i] = inputs[i]->dtype != dtype;
    return kernel;
  }
  return std::nullopt;
}

ElementKernel choose_kernel(ElementOp op, Views inputs, const View& out) {
  const DType dtype = is_half(out.dtype) ? out.dtype : inputs.back()->dtype;
  if (const auto kernel = kernel_with_number(op, dtype, inputs, out)) return *kernel;
  if (const ElementLoop loop = host_element_loop(op, dtype)) return {loop};
  const ElementLoop direct = simd().half_loop(op, dtype);
  if (direct != nullptr && std::ranges::all_of(inputs, [=](const View* x) { return x->dtype == dtype; }))
    return {direct};
  ElementKernel kernel{host_element_loop(op, DType::float32), simd().convert_loop(dtype, DType::float32)};
  if (out.dtype == dtype) kernel.narrow = simd().convert_loop(DType::float32, dtype);
  for (std::size_t i = 0; i < inputs.size(); ++i) kernel.wide_already[i] = inputs[i]->dtype != dtype;
  return kernel;
}

// The two bounds travel as one number.
bool clip_between_numbers(Views inputs, const View& out) {
  if (out.size == 0 || inputs[1]->size != 1 || inputs[2]->size != 1) return false;
  const ElementKernel kernel{.number_loop = simd().number_loop(ElementOp::clip, out.dtype, 1), .number = 1};
  if (kernel.number_loop == nullptr) return false;
  const std::int64_t size = size_of(out.dtype);
  alignas(double) std::array<std::byte, 2 * sizeof(double)> both;
  for (const int i : {0, 1}) std::memcpy(&both[i * size], inputs[i + 1]->data, size);
  const View bounds(*inputs[1], both.data());
  const std::array pair = {inputs[0], &bounds};
  run_elementwise(kernel, pair, out, 1);
  return true;
}

}  // namespace

void CpuBackend::elementwise(ElementOp op, Views inputs, const View& out) {
  if (op == ElementOp::clip && clip_between_numbers(inputs, out)) return;
  run_elementwise(choose_kernel(op, inputs, out), inputs, out, cost_of(op));
}

void CpuBackend::copy(const View& x, const View& out) {
  const std::array inputs = {&x};
  if (x.dtype != out.dtype) return run_elementwise({simd().convert_loop(x.dtype, out.dtype)}, inputs, out, 1);
  if (out.size == 0) return;
  const Tiling tiling(out, inputs, thresholds.copy_tile_elements);
  parallel_for(tiling.tile_count(), out.size, [&](std::int64_t first, std::int64_t last) {
    const Stores stores(Stores::streams(out));
    tiling.for_tiles(first, last, [&](const Tiling::Tile& tile) {
      copy_block(tile.blocks[1], tile.blocks[0], tile.rows, tile.columns, size_of(out.dtype), stores);
    });
  });
}

}  // namespace tape::detail::cpu
