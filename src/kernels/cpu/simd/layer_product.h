// A convolution on the tiles of the blocked product. The patches of one strip of pixels are gathered in the
// first-level cache, so none go to memory.
#pragma once

#include <span>

#include "kernels/cpu/simd/blocked_product.h"

namespace tape::detail::cpu::TAPE_SIMD {

class LayerProduct {
  using Blocks = BlockedProduct<float>;
  using Math = Registers<float>;

 public:
  static constexpr std::int64_t width = Blocks::width;

  // Packed weights are [block of depth][panel][depth][width].
  static std::int64_t packed_size(std::int64_t depth, std::int64_t columns) {
    return depth * Blocks::round_up(columns, Blocks::lanes);
  }

  static void pack(const MatrixOperand& weights, std::int64_t depth, std::int64_t columns, float* to) {
    const std::int64_t most_depth = block_depth(depth);
    for (std::int64_t inner = 0; inner < depth; inner += most_depth) {
      pack_block(weights, {inner, std::min(inner + most_depth, depth)}, {0, columns},
                 to + packed_size(inner, columns));
    }
  }

  static std::int64_t workspace_size(const LayerArguments& layer) {
    return packed_size(block_depth(layer.depth), std::min(layer.columns, widest_block(layer)));
  }

  static void multiply(const LayerArguments& layer, Span rows, Span columns, float* workspace) {
    const std::int64_t most_rows =
        even_multiple(rows.last - rows.first, thresholds.layer_rows, Blocks::height);
    const std::int64_t most_columns = even_multiple(columns.last - columns.first, widest_block(layer), width);
    const std::int64_t most_depth = block_depth(layer.depth);
    for (std::int64_t column = columns.first; column < columns.last; column += most_columns) {
      const Span across{column, std::min(column + most_columns, columns.last)};
      for (std::int64_t row = rows.first; row < rows.last; row += most_rows) {
        for (std::int64_t inner = 0; inner < layer.depth; inner += most_depth) {
          const Span deep{inner, std::min(inner + most_depth, layer.depth)};
          if (layer.packed == nullptr && (row == rows.first || most_depth < layer.depth))
            pack_block(layer.weights, deep, across, workspace);
          multiply_block(layer, {row, std::min(row + most_rows, rows.last)}, deep, across,
                         layer.packed != nullptr ? packed_block(layer, deep, column) : workspace);
        }
      }
    }
  }

 private:
  // Packed weights outlive a call, so their layout depends on no threshold.
  static std::int64_t block_depth(std::int64_t depth) {
    return Blocks::even_share(depth, Blocks::deepest_block);
  }
  static std::int64_t widest_block(const LayerArguments& layer) {
    return Blocks::widest_block(2 * block_depth(layer.depth));
  }
  static std::int64_t even_multiple(std::int64_t count, std::int64_t most, std::int64_t of) {
    return Blocks::round_up(Blocks::even_share(count, most), of);
  }

  static const float* packed_block(const LayerArguments& layer, Span deep, std::int64_t column) {
    return layer.packed + packed_size(deep.first, layer.columns) + column * (deep.last - deep.first);
  }

  static Blocks::Panels panels_of(const float* packed, Span deep, Span across) {
    return {nullptr,
            0,
            packed,
            deep.last - deep.first,
            across.last - across.first,
            0,
            deep.first > 0 ? Joining::adds : Joining::replaces,
            {}};
  }

  static void pack_block(const MatrixOperand& weights, Span deep, Span across, float* to) {
    Blocks::pack(Blocks::Matrix(weights).from(deep.first, across.first), panels_of(to, deep, across), to);
  }

  // Walks through the result's pixels.
  class Pixel {
   public:
    Pixel(const LayerArguments& layer, std::int64_t row)
        : layer_(layer),
          image_(layer.x + row / (layer.result_height * layer.result_width) * image_size()),
          down_(row / layer.result_width % layer.result_height),
          across_(row % layer.result_width) {}

    void advance() {
      if (++across_ < layer_.result_width) return;
      across_ = 0;
      if (++down_ < layer_.result_height) return;
      down_ = 0;
      image_ += image_size();
    }
    const float* image() const { return image_; }
    std::int64_t top() const { return layer_.window.height.start(down_); }
    std::int64_t left() const { return layer_.window.width.start(across_); }

   private:
    std::int64_t image_size() const { return layer_.height * layer_.width * layer_.channels; }

    const LayerArguments& layer_;
    const float* image_;
    std::int64_t down_, across_;
  };

  // A stretch of a patch that is contiguous in the image. `start` and `count` are in floats, from the start
  // of the window on that line.
  struct Run {
    std::int64_t line, start, count;
  };
  using Runs = std::array<Run, Blocks::deepest_block>;

  static std::size_t list_runs(const LayerArguments& layer, Span deep, Runs& runs) {
    const auto& [down, across] = layer.window;
    const std::int64_t line_length = across.taps * layer.channels;
    const std::int64_t run_length = across.dilation == 1 ? line_length : layer.channels;
    std::size_t count = 0;
    for (std::int64_t at = deep.first; at < deep.last; at += runs[count++].count) {
      const std::int64_t in_line = at % line_length;
      runs[count] = {at / line_length * down.dilation,
                     in_line + in_line / layer.channels * (across.dilation - 1) * layer.channels,
                     std::min(run_length - at % run_length, deep.last - at)};
    }
    return count;
  }

  // It may write up to a register past the patch.
  [[gnu::flatten]] static void gather_patch(const LayerArguments& layer, const Pixel& pixel,
                                            std::span<const Run> runs, float* to) {
    const std::int64_t line_size = layer.width * layer.channels;
    const std::int64_t height = layer.height, top = pixel.top(), left = pixel.left() * layer.channels;
    const float* const image = pixel.image();
    const bool is_inside =
        top >= 0 && top + runs.back().line < height && left >= 0 &&
        left + ((layer.window.width.taps - 1) * layer.window.width.dilation + 1) * layer.channels <=
            line_size;
    for (const Run& run : runs) {
      const std::int64_t line = top + run.line, start = left + run.start, count = run.count;
      std::int64_t first = 0, last = count;
      if (!is_inside) {
        first = std::max<std::int64_t>(-start, 0);
        last = line >= 0 && line < height ? std::min(count, line_size - start) : 0;
        for (std::int64_t i = 0; i < count; i += Math::lanes) Math::store(to + i, Math::V{}, Math::lanes);
      }
      Math::for_each(first, last, [=](std::int64_t i, std::int64_t n) {
        Math::store(to + i, Math::load(image + (line * line_size + start + i), n), Math::lanes);
      });
      to += count;
    }
  }

  static bool reads_in_place(const LayerArguments& layer) {
    return layer.depth == layer.channels && layer.window.height.stride * layer.window.width.stride == 1 &&
           layer.height == layer.result_height && layer.width == layer.result_width;
  }

  // A leading addend and relu are done in the tile. This gives the first of the other endings.
  static std::size_t take_tile_ending(const LayerArguments& layer, Blocks::Ending& ending) {
    std::size_t next = 0;
    const auto next_is = [&](ElementOp op) {
      return next < layer.ending_count && layer.endings[next].op == op;
    };
    if (next_is(ElementOp::add) && layer.endings[next].row_step >= 0) {
      ending.addend = layer.endings[next].operands[0];
      ending.leading = layer.endings[next++].row_step;
    }
    ending.rectifies = next_is(ElementOp::relu);
    return next + (ending.rectifies ? 1 : 0);
  }

  static void multiply_block(const LayerArguments& layer, Span rows, Span deep, Span across,
                             const float* packed) {
    const Blocks::Panels panels = panels_of(packed, deep, across);
    Blocks::Ending ending;
    const std::size_t first_ending =
        deep.last == layer.depth ? take_tile_ending(layer, ending) : layer.ending_count;
    const bool in_place = reads_in_place(layer);
    Runs runs;
    const std::size_t run_count = in_place ? 0 : list_runs(layer, deep, runs);
    constexpr std::int64_t patch_step = Blocks::deepest_block + Math::lanes;
    alignas(64) std::array<float, Blocks::height * patch_step> patches;
    Pixel pixel(layer, rows.first);
    for (std::int64_t row = rows.first, count = 0; row < rows.last; row += count) {
      count = Blocks::next_strip(rows.last - row);
      for (std::int64_t i = 0; i < count && !in_place; ++i, pixel.advance())
        gather_patch(layer, pixel, {runs.data(), run_count}, &patches[i * patch_step]);
      const Blocks::Matrix strip = in_place
                                       ? Blocks::Matrix(layer.x, layer.pixel_step, 1).from(row, deep.first)
                                       : Blocks::Matrix(patches.data(), patch_step, 1);
      Blocks::strip_of(count)(strip, panels, layer.out + row * layer.columns + across.first, layer.columns,
                              ending.from(row, across.first));
      if (first_ending < layer.ending_count) end_layer(layer, first_ending, {row, row + count}, across);
    }
  }
};

}  // namespace tape::detail::cpu::TAPE_SIMD
