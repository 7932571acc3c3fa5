// A register holds neighbouring channels of one pixel.
#include <algorithm>

#include "kernels/common/kernel_rules.h"
#include "kernels/cpu/simd/registers.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class T>
class Pooling : PoolArguments {
 public:
  static void run(PoolOp op, const PoolArguments& arguments, std::int64_t first_line,
                  std::int64_t last_line) {
    const Pooling self(arguments);
    for (std::int64_t line = first_line; line < last_line; ++line) {
      switch (op) {
        case PoolOp::maximum: self.template maximum<false>(line); break;
        case PoolOp::choose_maximum: self.template maximum<true>(line); break;
        case PoolOp::average: self.average(line); break;
        case PoolOp::pick: self.pick(line); break;
        case PoolOp::unpick: self.template add_windows<true>(line); break;
        case PoolOp::spread: self.template add_windows<false>(line); break;
      }
    }
  }

 private:
  using Math = Registers<T>;
  using V = typename Math::Value;
  using Mask = typename Math::Mask;
  static constexpr int lanes = Math::lanes;

  // One window.
  struct Patch {
    const T* corner;
    std::int64_t rows, columns;
    std::int64_t at;  // in the result
  };

  explicit Pooling(const PoolArguments& arguments) : PoolArguments(arguments) {}

  // Calls body<registers>(first channel, lanes in each). Several at once share the walk over a window.
  template <class Body>
  void for_channels(const Body& body) const {
    std::int64_t c = 0;
    for (; c + 2 * lanes <= channels; c += 2 * lanes) body.template operator()<2>(c, lanes);
    for (; c < channels; c += lanes)
      body.template operator()<1>(c, std::min<std::int64_t>(lanes, channels - c));
  }

  template <class Body>
  void for_patches(std::int64_t line, const Body& body) const {
    const Covered rows(window.height, line % result_height, height);
    const T* top = static_cast<const T*>(x) + (line / result_height * height + rows.first) * width * channels;
    for (std::int64_t j = 0; j < result_width; ++j) {
      const Covered columns(window.width, j, width);
      body(Patch{top + columns.first * channels, rows.count, columns.count,
                 (line * result_width + j) * channels});
    }
  }

  template <class Body>
  void for_pixels(const Patch& patch, const Body& body) const {
    const T* row = patch.corner;
    for (std::int64_t i = 0; i < patch.rows; ++i, row += width * channels) {
      const T* pixel = row;
      for (std::int64_t j = 0; j < patch.columns; ++j, pixel += channels) body(pixel);
    }
  }

  template <bool chooses>
  [[gnu::flatten]] void maximum(std::int64_t line) const {
    for_patches(line, [&, self = *this](const Patch& patch) {
      self.for_channels([&]<int registers>(std::int64_t c, std::int64_t n) {
        V best[registers];
        Mask chosen[registers];
        for (int r = 0; r < registers; ++r) {
          best[r] = Math::all(-Math::infinity);
          chosen[r] = Mask{};
        }
        Mask choice{};
        self.for_pixels(patch, [&](const T* pixel) {
          for (int r = 0; r < registers; ++r) {
            const V value = Math::load(pixel + c + r * lanes, n);
            const Mask beats = ~(value <= best[r]) & (best[r] == best[r]);
            best[r] = beats ? value : best[r];
            chosen[r] = beats ? choice : chosen[r];
          }
          choice += 1;
        });
        for (int r = 0; r < registers; ++r) {
          const std::int64_t at = patch.at + c + r * lanes;
          if constexpr (chooses) {
            store_choices(static_cast<std::int32_t*>(self.out) + at, chosen[r], n);
          } else {
            Math::store(static_cast<T*>(self.out) + at, best[r], n);
          }
        }
      });
    });
  }

  void pick(std::int64_t line) const {
    for_patches(line, [&](const Patch& patch) {
      for (std::int64_t c = 0; c < channels; ++c) {
        const std::int64_t choice = choices[patch.at + c];
        static_cast<T*>(out)[patch.at + c] =
            patch.corner[(choice / patch.columns * width + choice % patch.columns) * channels + c];
      }
    });
  }

  // The sums are of float64.
  [[gnu::flatten]] void average(std::int64_t line) const {
    using Wide = Registers<double>;
    constexpr int parts = lanes / Wide::lanes;
    for_patches(line, [&, self = *this](const Patch& patch) {
      const auto count = static_cast<double>(patch.rows * patch.columns);
      self.for_channels([&]<int registers>(std::int64_t c, std::int64_t n) {
        Wide::Value totals[registers * parts] = {};
        self.for_pixels(patch, [&](const T* pixel) {
          for (int r = 0; r < registers; ++r) {
            if constexpr (parts == 1) {
              totals[r] += Math::load(pixel + c + r * lanes, n);
            } else {
              const auto [low, high] = Math::load_doubles(pixel + c + r * lanes, n);
              totals[2 * r] += low;
              totals[2 * r + 1] += high;
            }
          }
        });
        for (int r = 0; r < registers; ++r) {
          T* means = static_cast<T*>(self.out) + patch.at + c + r * lanes;
          if constexpr (parts == 1) {
            Math::store(means, totals[r] / count, n);
          } else {
            Math::store(means, Math::from_doubles(totals[2 * r] / count, totals[2 * r + 1] / count), n);
          }
        }
      });
    });
  }

  // Clears a line of the image, and adds the share of each window that covers it, in a fixed order.
  template <bool by_choice>
  [[gnu::flatten]] void add_windows(std::int64_t line) const {
    const Pooling self = *this;
    const WindowAxis& down = self.window.height;
    T* row = static_cast<T*>(out) + line * width * channels;
    std::fill_n(row, width * channels, T{0});
    const std::int64_t y = line % height;
    const std::int64_t padded = y + down.before;
    const std::int64_t earliest = padded < down.taps ? 0 : (padded - down.taps) / down.stride + 1;
    for (std::int64_t i = earliest; i < result_height && down.start(i) <= y; ++i) {
      const Covered rows(down, i, height);
      std::int64_t at = (line / height * result_height + i) * result_width * channels;
      for (std::int64_t j = 0; j < self.result_width; ++j, at += self.channels) {
        const Covered columns(self.window.width, j, self.width);
        Math::for_each(0, self.channels, [&](std::int64_t c, std::int64_t n) {
          V share = Math::load(static_cast<const T*>(self.x) + at + c, n);
          Mask ahead{};  // how many pixels from this one to the chosen one
          if constexpr (by_choice) {
            ahead = load_choices(self.choices + at + c, n) -
                    static_cast<std::int32_t>((y - rows.first) * columns.count);
          } else {
            share /= static_cast<T>(rows.count * columns.count);
          }
          T* pixel = row + columns.first * self.channels + c;
          for (std::int64_t left = columns.count; left > 0; --left, pixel += self.channels, ahead -= 1) {
            const V term = by_choice ? (ahead == 0 ? share : V{}) : share;
            if (n == lanes) Math::store(pixel, Math::load(pixel, lanes) + term, lanes);
            for (int lane = 0; n < lanes && lane < n; ++lane) pixel[lane] += term[lane];
          }
        });
      }
    }
  }

  static Mask load_choices(const std::int32_t* from, std::int64_t count) {
    if constexpr (Math::single)
      return reinterpret_cast<Mask>(Math::load(reinterpret_cast<const T*>(from), count));
    Mask wide{};
    for (int i = 0; i < lanes; ++i) wide[i] = i < count ? from[i] : 0;
    return wide;
  }
  static void store_choices(std::int32_t* to, Mask chosen, std::int64_t count) {
    if constexpr (Math::single)
      return Math::store(reinterpret_cast<T*>(to), reinterpret_cast<V>(chosen), count);
    for (int i = 0; i < count; ++i) to[i] = static_cast<std::int32_t>(chosen[i]);
  }
};

}  // namespace

PoolLoop find_pool_loop(DType dtype) {
  return dtype == DType::float32 ? Pooling<float>::run : Pooling<double>::run;
}

}  // namespace tape::detail::cpu::TAPE_SIMD
