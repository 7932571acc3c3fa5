// Seeded convolutions and products of the shapes that go to oneDNN, compared with float64, which never does.
#pragma once

#include <array>
#include <random>
#include <sstream>

#include "support/checks.h"

namespace tape::testing {

// Small whole numbers, so that every order of summation gives the same result.
inline Tensor small_integers(const Shape& shape, unsigned seed) {
  return floor(Rng(seed).uniform(shape, -2, 3));
}

struct ConvShapes {
  Shape image, filter;
  ConvOptions options;

  // The counts of channels lie around the widths of oneDNN's blocks.
  static ConvShapes random(unsigned seed) {
    std::mt19937 random(seed);
    const auto up_to = [&](std::int64_t most) { return 1 + static_cast<std::int64_t>(random() % most); };
    const auto channels = [&] {
      return std::array{up_to(8),       up_to(20),  8 * up_to(8), up_to(100),
                        16 * up_to(40), up_to(600), up_to(2100)}[random() % 7];
    };
    while (true) {
      const bool square = up_to(3) > 1, depthwise = up_to(8) == 1;
      const auto pair = [&](std::int64_t first, std::int64_t second) {
        return Size2d(first, square ? first : second);
      };
      const auto some_taps = [&] {
        return std::array<std::int64_t, 6>{1, 1, 3, up_to(4), up_to(7), up_to(130)}[random() % 6];
      };
      const auto step = [&] { return up_to(up_to(4)); };
      const std::array drawn = {some_taps(), some_taps(), step(), step(), step(), step()};
      const Size2d taps = pair(drawn[0], drawn[1]);
      ConvOptions options{pair(drawn[2], drawn[3]), up_to(2) == 1 ? Padding::same : Padding::valid,
                          up_to(3) == 1 ? pair(drawn[4], drawn[5]) : 1};
      const std::int64_t groups = depthwise ? channels() : up_to(5) == 1 ? 1 + up_to(4) : 1;
      const std::int64_t inputs = depthwise ? 1 : channels();
      const std::int64_t outputs = groups * (depthwise ? up_to(2) : channels());
      const auto side = [&](std::int64_t count, std::int64_t dilation) {
        return (options.padding == Padding::valid ? (count - 1) * dilation : 0) +
               up_to(std::array{8, 8, 60, 60, 300}[random() % 5]);
      };
      const Shape image{up_to(4), side(taps.height(), options.dilations.height()),
                        side(taps.width(), options.dilations.width()), groups * inputs};
      if (options.padding == Padding::valid && seed % 2 == 1) {
        const auto width = [&](std::int64_t count, std::int64_t dilation) {
          return up_to((count - 1) * dilation + 1) - 1;
        };
        for (const auto& [count, dilation] : {std::pair{taps.height(), options.dilations.height()},
                                              {taps.width(), options.dilations.width()}})
          options.pads.emplace_back(width(count, dilation), width(count, dilation));
      }
      const auto padded = [&](int axis) {
        return image[axis + 1] +
               (options.pads.empty() ? 0 : options.pads[axis].first + options.pads[axis].second);
      };
      if (image[0] * padded(0) * padded(1) * taps.height() * taps.width() * inputs * outputs < 1 << 25)
        return {image, {taps.height(), taps.width(), inputs, outputs}, options};
    }
  }

  std::string describe() const {
    std::ostringstream text;
    text << "image " << image << ", filter " << filter << ", strides " << options.strides.height() << ' '
         << options.strides.width() << ", dilations " << options.dilations.height() << ' '
         << options.dilations.width() << (options.padding == Padding::same ? ", same" : ", valid");
    for (const auto& [before, after] : options.pads) text << ", pads " << before << ' ' << after;
    return text.str();
  }

  // The result, the image's gradient or the filter's.
  bool is_right(int part, DType tried = DType::float32) const {
    const auto run = [&](DType dtype) {
      const Tensor x = cast(small_integers(image, 1), dtype), w = cast(small_integers(filter, 2), dtype);
      GradientTape tape;
      tape.watch(part == 1 ? x : w);
      const Tensor y = conv2d(x, w, options);
      return part == 0 ? y
                       : tape.gradient(y, part == 1 ? x : w, {{cast(small_integers(y.shape(), 3), dtype)}});
    };
    return all(equal(run(tried), cast(run(DType::float64), tried))).item<bool>();
  }
};

struct ProductShapes {
  std::int64_t m, n, k;
  bool transposes_a, transposes_b;

  static ProductShapes random(unsigned seed) {
    std::mt19937 random(seed);
    const auto side = [&] {
      return 1 + static_cast<std::int64_t>(random() % std::array{3, 20, 100, 700, 5000}[random() % 5]);
    };
    while (true) {
      const ProductShapes shapes{side(), side(), side(), random() % 2 == 0, random() % 2 == 0};
      if (shapes.m * shapes.n * shapes.k < 1 << 26 && shapes.m * shapes.n < 1 << 21) return shapes;
    }
  }

  std::string describe() const {
    return (std::ostringstream() << "m " << m << ", n " << n << ", k " << k << ", transposed " << transposes_a
                                 << transposes_b)
        .str();
  }

  bool is_right(DType tried = DType::float32) const {
    const auto matrix = [&](const Shape& shape, unsigned seed) {
      return cast(small_integers(shape, seed), tried);
    };
    const Tensor a = transposes_a ? transpose(matrix({k, m}, 1)) : matrix({m, k}, 1);
    const Tensor b = transposes_b ? transpose(matrix({n, k}, 2)) : matrix({k, n}, 2);
    const Tensor expected = matmul(cast(a, DType::float64), cast(b, DType::float64));
    return all(equal(matmul(a, b), cast(expected, tried))).item<bool>();
  }
};

}  // namespace tape::testing
