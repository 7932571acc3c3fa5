// A convolution on the tiles of the blocked product, which read each pixel's patch where it lies in the
// image.
#pragma once

#include <span>

#include "kernels/common/element_ops.h"
#include "kernels/cpu/simd/blocked_product.h"

namespace tape::detail::cpu::TAPE_SIMD {

class LayerProduct {
  using Blocks = BlockedProduct<float>;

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
          const Span down{row, std::min(row + most_rows, rows.last)};
          if (layer.packed == nullptr) {
            if (row == rows.first || most_depth < layer.depth)
              pack_block(layer.weights, deep, across, workspace);
            multiply_block(layer, down, deep, across, workspace, workspace);
            continue;
          }
          const bool is_last = deep.last == layer.depth;
          const std::int64_t next_column =
              is_last && down.last == rows.last && across.last < columns.last ? across.last : column;
          multiply_block(layer, down, deep, across, packed_block(layer, inner, column),
                         packed_block(layer, is_last ? 0 : deep.last, next_column));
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

  static const float* packed_block(const LayerArguments& layer, std::int64_t inner, std::int64_t column) {
    return layer.packed + packed_size(inner, layer.columns) +
           column * std::min(block_depth(layer.depth), layer.depth - inner);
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
    // The channels that a tap meets, or null in the padding.
    const float* at(std::int64_t lines, std::int64_t pixels) const {
      const std::int64_t y = layer_.window.height.start(down_) + lines;
      const std::int64_t x = layer_.window.width.start(across_) + pixels;
      const bool is_inside = y >= 0 && y < layer_.height && x >= 0 && x < layer_.width;
      return is_inside ? image_ + (y * layer_.width + x) * layer_.channels : nullptr;
    }

   private:
    std::int64_t image_size() const { return layer_.height * layer_.width * layer_.channels; }

    const LayerArguments& layer_;
    const float* image_;
    std::int64_t down_, across_;
  };

  // The part of one tap's channels that is in a block of the depth.
  struct Tap {
    std::int64_t lines, pixels;  // from the window's corner
    std::int64_t channel, count;
  };
  using Taps = std::array<Tap, Blocks::deepest_block>;
  using Stretch = Blocks::Stretch;

  static std::size_t list_taps(const LayerArguments& layer, Span deep, Taps& taps) {
    const auto& [down, across] = layer.window;
    std::size_t count = 0;
    for (std::int64_t at = deep.first; at < deep.last; at += taps[count++].count) {
      const std::int64_t tap = at / layer.channels, channel = at % layer.channels;
      taps[count] = {tap / across.taps * down.dilation, tap % across.taps * across.dilation, channel,
                     std::min(layer.channels - channel, deep.last - at)};
    }
    return count;
  }

  // For the next `rows` pixels. A tap that all of them have in the padding gets no stretch.
  static Stretch* list_stretches(std::span<const Tap> taps, Pixel& pixel, std::int64_t rows,
                                 Stretch* stretches) {
    static constexpr std::array<float, Blocks::deepest_block> padding{};
    for (std::int64_t row = 0; row < rows; ++row, pixel.advance()) {
      const Pixel here = pixel;
      for (std::size_t i = 0; i < taps.size(); ++i) {
        const float* channels = here.at(taps[i].lines, taps[i].pixels);
        stretches[i].rows[row] = channels != nullptr ? channels + taps[i].channel : padding.data();
      }
    }
    Stretch* kept = stretches;
    for (std::int64_t i = 0, start = 0; i < std::ssize(taps); start += taps[i++].count) {
      const auto& from = stretches[i].rows;
      if (std::count(from.begin(), from.begin() + rows, padding.data()) == rows) continue;
      if (kept != stretches + i) kept->rows = from;
      kept->start = start;
      kept++->count = taps[i].count;
    }
    return kept;
  }

  static bool is_plain_product(const LayerArguments& layer) {
    return layer.depth == layer.channels && layer.window.height.stride * layer.window.width.stride == 1 &&
           layer.height == layer.result_height && layer.width == layer.result_width;
  }

  // A leading addend, relu and clip are done in the tile. This gives the first of the other endings.
  static std::size_t take_tile_ending(const LayerArguments& layer, Blocks::Ending& ending,
                                      std::array<float, 2>& bounds) {
    std::size_t next = 0;
    const auto next_is = [&](ElementOp op) {
      return next < layer.ending_count && layer.endings[next].op == op;
    };
    if (next_is(ElementOp::add) && layer.endings[next].row_step >= 0) {
      ending.addend = layer.endings[next].operands[0];
      ending.leading = layer.endings[next++].row_step;
    }
    ending.rectifies = next_is(ElementOp::relu);
    if (ending.rectifies) ++next;
    if (!next_is(ElementOp::clip)) return next;
    bounds = {*layer.endings[next].operands[0], *layer.endings[next].operands[1]};
    if (std::isunordered(bounds[0], bounds[1])) return next;
    ending.bounds = &bounds;
    return next + 1;
  }

  template <int rows>
  static void multiply_strip(const Blocks::Stretches& strip, const Blocks::Panels& panels, float* out,
                             std::int64_t leading, const Blocks::Ending& ending) {
    Blocks::multiply_panels<rows>(strip, panels, out, leading, ending);
  }

  // The first strips fetch the `next` block of weights, which may be this one.
  static void multiply_block(const LayerArguments& layer, Span rows, Span deep, Span across,
                             const float* packed, const float* next) {
    static constexpr std::array strips = {multiply_strip<1>, multiply_strip<2>, multiply_strip<3>,
                                          multiply_strip<4>, multiply_strip<5>, multiply_strip<6>};
    const Blocks::Panels panels = panels_of(packed, deep, across);
    Blocks::Ending ending;
    std::array<float, 2> bounds{};
    const std::size_t first_ending =
        deep.last == layer.depth ? take_tile_ending(layer, ending, bounds) : layer.ending_count;
    const bool is_matrix = is_plain_product(layer);
    Taps taps;
    const std::size_t tap_count = list_taps(layer, deep, taps);
    std::array<Stretch, Blocks::deepest_block> stretches;
    Pixel pixel(layer, rows.first);
    for (std::int64_t row = rows.first, count = 0, turn = 0; row < rows.last; row += count, ++turn) {
      count = Blocks::next_strip(rows.last - row);
      const std::int64_t ahead =
          turn < Blocks::tile_vectors ? next - packed + turn * panels.depth * Blocks::lanes : 0;
      Blocks::Stretches strip{stretches.data(), stretches.data() + 1, ahead};
      if (is_matrix) {
        stretches[0].start = 0;
        stretches[0].count = panels.depth;
        for (std::int64_t i = 0; i < count; ++i)
          stretches[0].rows[i] = layer.x + (row + i) * layer.pixel_step + deep.first;
      } else {
        strip.last = list_stretches({taps.data(), tap_count}, pixel, count, stretches.data());
      }
      strips[count - 1](strip, panels, layer.out + row * layer.columns + across.first, layer.columns,
                        ending.from(row, across.first));
      if (first_ending < layer.ending_count) end_layer(layer, first_ending, {row, row + count}, across);
    }
  }
};

}  // namespace tape::detail::cpu::TAPE_SIMD
