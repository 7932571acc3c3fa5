// Every inner loop runs over the channels of one pixel, without branches, so that it vectorises.
#include <algorithm>

#include "kernels/common/kernel_rules.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

template <class T>
class Pooling {
 public:
  Pooling(const Window& window, const View& image, const View& result)
      : window_(window),
        images_(image.shape[0]),
        height_(image.shape[1]),
        width_(image.shape[2]),
        channels_(image.shape[3]),
        result_height_(result.shape[1]),
        result_width_(result.shape[2]),
        work_(image.size + result.size) {}

  void run(PoolOp op, const T* x, const std::int32_t* choices, const View& out) const {
    switch (op) {
      case PoolOp::maximum: return maximum(x, out.as<T>());
      case PoolOp::average: return average(x, out.as<T>());
      case PoolOp::choose_maximum: return choose_maximum(x, out.as<std::int32_t>());
      case PoolOp::pick: return pick(x, choices, out.as<T>());
      case PoolOp::unpick: return unpick(x, choices, out.as<T>());
      case PoolOp::spread: return spread(x, out.as<T>());
    }
  }

 private:
  static constexpr std::int64_t most_lanes = usual_thresholds.most_pooled_channels;

  // Some channels of one window.
  struct Patch {
    const T* corner;
    std::int64_t rows, columns, lanes;
    std::int64_t at;  // in the result
  };

  static bool beats(T value, T best) { return static_cast<bool>(!(value <= best) & (best == best)); }

  void maximum(const T* image, T* result) const {
    for_patches(image, [&](const Patch& patch) {
      T* __restrict best = result + patch.at;
      std::copy_n(patch.corner, patch.lanes, best);
      for_pixels(patch, [=](const T* __restrict x, std::int32_t /*choice*/) {
        for (std::int64_t c = 0; c < patch.lanes; ++c) best[c] = beats(x[c], best[c]) ? x[c] : best[c];
      });
    });
  }

  void choose_maximum(const T* image, std::int32_t* choices) const {
    for_patches(image, [&](const Patch& patch) {
      std::array<T, most_lanes> best;
      std::int32_t* __restrict chosen = choices + patch.at;
      std::copy_n(patch.corner, patch.lanes, best.begin());
      std::fill_n(chosen, patch.lanes, 0);
      for_pixels(patch, [&best, chosen, lanes = patch.lanes](const T* __restrict x, std::int32_t choice) {
        for (std::int64_t c = 0; c < lanes; ++c) {
          const bool better = beats(x[c], best[c]);
          chosen[c] = std::max(chosen[c], better ? choice : 0);
          best[c] = better ? x[c] : best[c];
        }
      });
    });
  }

  void pick(const T* image, const std::int32_t* choices, T* result) const {
    for_patches(image, [&](const Patch& patch) {
      for (std::int64_t c = 0; c < patch.lanes; ++c) {
        const std::int64_t choice = choices[patch.at + c];
        result[patch.at + c] =
            patch.corner[(choice / patch.columns * width_ + choice % patch.columns) * channels_ + c];
      }
    });
  }

  void average(const T* image, T* result) const {
    for_patches(image, [&](const Patch& patch) {
      std::array<double, most_lanes> total;
      std::fill_n(total.begin(), patch.lanes, 0.0);
      for_pixels(patch, [&total, lanes = patch.lanes](const T* __restrict x, std::int32_t /*choice*/) {
        for (std::int64_t c = 0; c < lanes; ++c) total[c] += x[c];
      });
      const auto count = static_cast<double>(patch.rows * patch.columns);
      T* __restrict mean = result + patch.at;
      for (std::int64_t c = 0, lanes = patch.lanes; c < lanes; ++c)
        mean[c] = static_cast<T>(total[c] / count);
    });
  }

  void unpick(const T* result, const std::int32_t* choices, T* image) const {
    add_windows(image, [=, channels = channels_](T* __restrict pixel, std::int64_t at, std::int32_t choice,
                                                 std::int64_t /*count*/) {
      for (std::int64_t c = 0; c < channels; ++c) {
        const T value = result[at + c];
        pixel[c] += choices[at + c] == choice ? value : T{0};
      }
    });
  }

  void spread(const T* result, T* image) const {
    add_windows(image, [=, channels = channels_](T* __restrict pixel, std::int64_t at,
                                                 std::int32_t /*choice*/, std::int64_t count) {
      for (std::int64_t c = 0; c < channels; ++c) pixel[c] += result[at + c] / static_cast<T>(count);
    });
  }

  template <class Body>
  void for_patches(const T* image, Body body) const {
    const std::int64_t lanes = thresholds.most_pooled_channels;
    parallel_for(images_ * result_height_, work_, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t line = first; line < last; ++line) {
        const Covered rows(window_.height, line % result_height_, height_);
        const T* top = image + (line / result_height_ * height_ + rows.first) * width_ * channels_;
        for (std::int64_t j = 0; j < result_width_; ++j) {
          const Covered columns(window_.width, j, width_);
          for (std::int64_t c = 0; c < channels_; c += lanes) {
            body(Patch{top + columns.first * channels_ + c, rows.count, columns.count,
                       std::min(lanes, channels_ - c), (line * result_width_ + j) * channels_ + c});
          }
        }
      }
    });
  }

  template <class Body>
  void for_pixels(const Patch& patch, Body body) const {
    for (std::int64_t i = 0; i < patch.rows; ++i) {
      for (std::int64_t j = 0; j < patch.columns; ++j)
        body(patch.corner + (i * width_ + j) * channels_, static_cast<std::int32_t>(i * patch.columns + j));
    }
  }

  // Clears the image, and calls body(pixel, the window's place in the result, the choice that means this
  // pixel, the window's count of pixels). A row belongs to one thread, so the order of additions is fixed.
  template <class Body>
  void add_windows(T* image, Body body) const {
    const WindowAxis& down = window_.height;
    parallel_for(images_ * height_, work_, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t line = first; line < last; ++line) {
        T* row = image + line * width_ * channels_;
        std::fill_n(row, width_ * channels_, T{0});
        const std::int64_t y = line % height_;
        const std::int64_t padded = y + down.before;
        const std::int64_t earliest = padded < down.taps ? 0 : (padded - down.taps) / down.stride + 1;
        for (std::int64_t i = earliest; i < result_height_ && down.start(i) <= y; ++i) {
          const Covered rows(down, i, height_);
          std::int64_t at = (line / height_ * result_height_ + i) * result_width_ * channels_;
          for (std::int64_t j = 0; j < result_width_; ++j, at += channels_) {
            const Covered columns(window_.width, j, width_);
            for (std::int64_t x = 0; x < columns.count; ++x) {
              body(row + (columns.first + x) * channels_, at,
                   static_cast<std::int32_t>((y - rows.first) * columns.count + x),
                   rows.count * columns.count);
            }
          }
        }
      }
    });
  }

  Window window_;
  std::int64_t images_, height_, width_, channels_, result_height_, result_width_, work_;
};

}  // namespace

void CpuBackend::pool(PoolOp op, const Window& window, Views inputs, const View& out) {
  if (out.size == 0) return;
  const bool writes_image = op == PoolOp::unpick || op == PoolOp::spread;
  // A gradient's pixel is a running sum over all the windows that cover it.
  const auto covering = [&](const WindowAxis& axis, int along) {
    return std::min(divide_up(axis.taps, axis.stride), inputs[0]->shape[along]);
  };
  const bool long_sums = writes_image && covering(window.height, 1) * covering(window.width, 2) >
                                             thresholds.longest_running_sum / 16;
  const DenseInput x(*inputs[0], long_sums ? DType::float64 : compute_dtype(inputs[0]->dtype));
  const std::optional<DenseInput> choices =
      inputs.size() > 1 ? std::make_optional<DenseInput>(*inputs[1]) : std::nullopt;
  const std::int32_t* chosen = choices ? (*choices)->as<std::int32_t>() : nullptr;
  const Tensor widened =
      is_float(out.dtype) && out.dtype != x->dtype ? detail::allocate(out.with(x->dtype)) : Tensor();
  const View& written = widened.defined() ? impl_of(widened) : out;
  const View& image = writes_image ? out : *x;
  const View& result = writes_image ? *x : out;
  if (x->dtype == DType::float32) {
    Pooling<float>(window, image, result).run(op, x->as<float>(), chosen, written);
  } else {
    Pooling<double>(window, image, result).run(op, x->as<double>(), chosen, written);
  }
  if (widened.defined()) copy(written, out);
}

}  // namespace tape::detail::cpu
