// Convolutions in which each channel has a filter of its own. Taps in the padding are left out.
#include <algorithm>

#include "kernels/cpu/simd/registers.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

Span taps_inside(const WindowAxis& axis, std::int64_t output, std::int64_t extent) {
  const std::int64_t start = axis.start(output);
  return {start < 0 ? divide_up(-start, axis.dilation) : 0, start + (axis.taps - 1) * axis.dilation < extent
                                                                ? axis.taps
                                                                : divide_up(extent - start, axis.dilation)};
}

// One line of the result.
class DepthwiseLine {
 public:
  DepthwiseLine(const LayerArguments& layer, std::int64_t line)
      : layer_(layer),
        down_(taps_inside(layer.window.height, line % layer.result_height, layer.height)),
        top_(line / layer.result_height * layer.height +
             layer.window.height.start(line % layer.result_height)),
        out_(layer.out + line * layer.result_width * layer.channels) {}

  void write() const {
    const WindowAxis& axis = layer_.window.width;
    const auto is_inside = [&](std::int64_t first, std::int64_t count) {
      return first + count <= layer_.result_width && axis.start(first) >= 0 &&
             axis.start(first + count - 1) + (axis.taps - 1) * axis.dilation < layer_.width;
    };
    for (std::int64_t pixel = 0; pixel < layer_.result_width;) {
      pixel += is_inside(pixel, 4) ? write_pixels<4, 2>(pixel, {0, axis.taps})
                                   : write_pixels<1, 6>(pixel, taps_inside(axis, pixel, layer_.width));
    }
  }

 private:
  using Math = Registers<float>;

  template <int pixels, int vectors>
  [[gnu::flatten]] int write_pixels(std::int64_t first, Span across) const {
    const std::int64_t whole = layer_.channels - layer_.channels % (vectors * Math::lanes);
    for (std::int64_t channel = 0; channel < whole; channel += vectors * Math::lanes)
      write_tile<pixels, vectors>(first, across, channel, Math::lanes);
    Math::for_each(whole, layer_.channels, [&](std::int64_t channel, std::int64_t count) {
      write_tile<pixels, 1>(first, across, channel, count);
    });
    return pixels;
  }

  template <int pixels, int vectors>
  TAPE_FLATTEN_FURTHER void write_tile(std::int64_t first, Span across, std::int64_t channel,
                                       std::int64_t count) const {
    const auto& [rows, columns] = layer_.window;
    const std::int64_t channels = layer_.channels;
    const std::int64_t pixel_step = columns.stride * channels, tap_step = columns.dilation * channels;
    const float* weights = reinterpret_cast<const float*>(layer_.weights.data) + channel;
    Math::V sums[pixels][vectors] = {};
    for (std::int64_t i = down_.first; i < down_.last; ++i) {
      const std::int64_t line =
          ((top_ + i * rows.dilation) * layer_.width + columns.start(first)) * channels + channel;
      for (std::int64_t j = across.first; j < across.last; ++j) {
        const float* x = layer_.x + (line + j * tap_step);
        const float* w = weights + (i * columns.taps + j) * channels;
        for_each_in_tile<vectors, pixels>([&](int v, int pixel) {
          sums[pixel][v] = Math::multiply_add(Math::load(x + pixel * pixel_step + v * Math::lanes, count),
                                              Math::load(w + v * Math::lanes, count), sums[pixel][v]);
        });
      }
    }
    for_each_in_tile<vectors, pixels>([&](int v, int pixel) {
      Math::store(out_ + (first + pixel) * channels + channel + v * Math::lanes, sums[pixel][v], count);
    });
  }

  const LayerArguments layer_;
  Span down_;
  std::int64_t top_;  // among the lines of all images
  float* out_;
};

}  // namespace

void convolve_depthwise(const LayerArguments& layer, Span lines) {
  for (std::int64_t line = lines.first; line < lines.last; ++line) {
    DepthwiseLine(layer, line).write();
    end_layer(layer, 0, {line * layer.result_width, (line + 1) * layer.result_width}, {0, layer.columns});
  }
}

}  // namespace tape::detail::cpu::TAPE_SIMD
