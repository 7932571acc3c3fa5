// Windows over one, two and three axes with stated pads, and resizing, against plain loops.
#include <cmath>

#include "ops/windows.h"

namespace {

// Three axes, of which the first 3 - `axes` have extent 1.
struct Volume {
  int axes;
  std::array<SlidingAxis, 3> along;
  Paddings pads;

  Volume(Rng& rng, int count, bool pools) : axes(count) {
    along.fill({1, 1, 1, 1, 1, 0});
    for (int i = 3 - axes; i < 3; ++i) {
      SlidingAxis& axis = along[i] = {
          draw_between(rng, 1, 3), draw_between(rng, 1, 3), pools ? 1 : draw_between(rng, 1, 2), 0, 0, 0};
      const std::int64_t span = (axis.taps - 1) * axis.dilation + 1;
      axis.before = draw_between(rng, 0, pools ? span - 1 : span + 1);
      const std::int64_t after = draw_between(rng, 0, pools ? span - 1 : span + 1);
      axis.image = std::max<std::int64_t>(span - axis.before - after, 1) + draw_between(rng, 0, 4);
      axis.result = (axis.image + axis.before + after - span) / axis.stride + 1;
      pads.emplace_back(axis.before, after);
    }
  }

  detail::Dims each(std::int64_t SlidingAxis::* member, detail::Dims front = {},
                    const detail::Dims& back = {}) const {
    for (int i = 3 - axes; i < 3; ++i) front.push_back(along[i].*member);
    front.append(back.begin(), back.end());
    return front;
  }
  ConvNdOptions options() const {
    return {each(&SlidingAxis::stride), Padding::valid, each(&SlidingAxis::dilation), pads};
  }
  ConvOptions options2d() const {
    return {{along[1].stride, along[2].stride}, Padding::valid, {along[1].dilation, along[2].dilation}, pads};
  }

  // As for_each_tap, for a batch of two.
  template <class Body>
  void for_taps(Body body) const {
    const auto& [deep, down, across] = along;
    for (std::int64_t plane = 0; plane < 2 * deep.result; ++plane) {
      for (std::int64_t layer = 0; layer < deep.taps; ++layer) {
        const std::int64_t z = plane % deep.result * deep.stride - deep.before + layer * deep.dilation;
        if (z < 0 || z >= deep.image) continue;
        const std::int64_t source = plane / deep.result * deep.image + z;
        for_each_tap(1, down, across, [&](std::int64_t out, std::int64_t in, std::int64_t tap) {
          body(plane * down.result * across.result + out, source * down.image * across.image + in,
               layer * down.taps * across.taps + tap);
        });
      }
    }
  }
};

}  // namespace

TEST_CASE("convolutions with stated pads, and their transposes, match plain loops", "[windows]") {
  Rng rng(2);
  for (int round = 0; round < 90; ++round) {
    const Volume v(rng, 1 + round % 3, false);
    const DType dtype = round % 2 == 0 ? DType::float32 : DType::float64;
    const auto some = [&](const Shape& shape) { return cast(rng.integers(shape, -3, 4), dtype); };
    const Tensor x = some(v.each(&SlidingAxis::image, {2}, {3}));
    const Tensor filter = some(v.each(&SlidingAxis::taps, {}, {3, 2}));
    const Tensor g = some(v.each(&SlidingAxis::result, {2}, {2}));
    const Values xs = x.to_vector<double>(), ws = filter.to_vector<double>(), gs = g.to_vector<double>();
    Values y(gs.size()), by_image(xs.size()), by_filter(ws.size());
    v.for_taps([&](std::int64_t out, std::int64_t in, std::int64_t tap) {
      for (int k = 0; k < 6; ++k) {
        y[out * 2 + k % 2] += xs[in * 3 + k / 2] * ws[tap * 6 + k];
        by_image[in * 3 + k / 2] += gs[out * 2 + k % 2] * ws[tap * 6 + k];
        by_filter[tap * 6 + k] += gs[out * 2 + k % 2] * xs[in * 3 + k / 2];
      }
    });
    INFO("round " << round);
    GradientTape tape;
    tape.watch({x, filter});
    const Tensor result = v.axes == 2 ? conv2d(x, filter, v.options2d())
                                      : (v.axes == 1 ? conv1d : conv3d)(x, filter, v.options());
    CHECK(same(result, cast(from_span(y, g.shape()), dtype)));
    const Tensors gradients = tape.gradient(result, {x, filter}, {{g}});
    CHECK(near(gradients[0], by_image, 0));
    CHECK(near(gradients[1], by_filter, 0));

    // The pads that give the image's size back; some are negative.
    Volume back = v;
    bool removes_too_much = false;
    for (int i = 0; i < v.axes; ++i) {
      const SlidingAxis& axis = v.along[3 - v.axes + i];
      const std::int64_t reach = (axis.result - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
      back.pads[i].second = reach - axis.before - axis.image;
      removes_too_much = removes_too_much || axis.before > reach;
    }
    if (removes_too_much) continue;
    CHECK(same(v.axes == 2 ? conv2d_transpose(g, filter, back.options2d())
                           : (v.axes == 1 ? conv1d_transpose : conv3d_transpose)(g, filter, back.options()),
               gradients[0]));
  }
}

TEST_CASE("pooling with stated pads matches plain loops, and a tie goes to the first", "[windows]") {
  Rng rng(3);
  for (int round = 0; round < 60; ++round) {
    const Volume v(rng, 1 + round % 3, true);
    const Tensor x = cast(rng.integers(v.each(&SlidingAxis::image, {2}, {1}), -3, 0), DType::float64);
    const Shape shape = v.each(&SlidingAxis::result, {2}, {1});
    const Values xs = x.to_vector<double>();
    Values best(zeros(shape).size(), -infinity), totals(best.size()), counts(best.size()), wins(xs.size());
    std::vector<std::int64_t> winners(best.size());
    v.for_taps([&](std::int64_t out, std::int64_t in, std::int64_t /*tap*/) {
      if (xs[in] > best[out]) std::tie(best[out], winners[out]) = std::pair(xs[in], in);
      totals[out] += xs[in];
      ++counts[out];
    });
    for (const std::int64_t winner : winners) ++wins[winner];
    const PoolNdOptions options{v.each(&SlidingAxis::taps), v.each(&SlidingAxis::stride), Padding::valid,
                                v.pads};
    const PoolOptions options2d{
        {v.along[1].taps, v.along[2].taps}, v.options2d().strides, Padding::valid, v.pads};
    const Function largest = [&](const Tensor& in) {
      return v.axes == 2 ? max_pool2d(in, options2d) : (v.axes == 1 ? max_pool1d : max_pool3d)(in, options);
    };
    INFO("round " << round);
    CHECK(same(largest(x), from_span(best, shape)));
    CHECK(near(slope(largest, x), wins, 0));
    CHECK(same(v.axes == 2 ? avg_pool2d(x, options2d) : (v.axes == 1 ? avg_pool1d : avg_pool3d)(x, options),
               from_span(totals, shape) / from_span(counts, shape), 1e-14));
  }
}

TEST_CASE("bad pads and sizes are refused") {
  const Tensor x = ones({1, 4, 4, 1}), filter = ones({3, 3, 1, 1});
  const auto refused = [](const std::function<Tensor()>& call, const char* word) {
    return throws<InvalidArgument>(call, {word, __FILE__});
  };
  CHECK(refused([&] { return conv2d(x, filter, {.pads = {{1, 1}}}); }, "2 image axes"));
  CHECK(refused([&] { return conv2d(x, filter, {.pads = {{1, 1}, {-1, 0}}}); }, "negative"));
  CHECK(refused([&] { return conv2d(x, filter, {.padding = Padding::same, .pads = {{1, 1}, {1, 1}}}); },
                "together"));
  CHECK(refused([&] { return conv2d(x, filter, {.pads = {{INT64_MAX, 1}, {0, 0}}}); }, "overflow"));
  CHECK(refused([&] { return conv2d_transpose(x, filter, {.pads = {{4, 3}, {0, 0}}}); }, "remove more"));
  CHECK(refused([&] { return max_pool2d(x, {.pads = {{2, 0}, {0, 0}}}); }, "nothing but padding"));
  CHECK(refused([&] { return conv1d(x, filter); }, "[batch, width, channels]"));
  CHECK(refused([&] { return avg_pool3d(expand_dims(x, 0), {.window = {1, 2}}); }, "3 axes"));
  CHECK(refused([&] { return resize2d(x, {-1, 2}); }, "[-1, 2]"));
  CHECK(refused([&] { return resize2d(zeros({1, 0, 2, 1}), 2); }, "cannot be resized"));
}

TEST_CASE("resize2d takes each pixel from where its centre falls") {
  for (const auto& [from, to] : {std::pair{5, 7}, {7, 3}, {1, 4}, {6, 1}, {4, 8}}) {
    const Tensor ramp = reshape(arange(0, from, 1, DType::float64), {1, from, 1, 1});
    for (const bool corners : {false, true}) {
      Values centres, nearest;
      for (int i = 0; i < to; ++i) {
        const double centre = corners ? i * (from - 1.0) / std::max(to - 1, 1) : (i + 0.5) * from / to - 0.5;
        centres.push_back(std::clamp(centre, 0.0, from - 1.0));
        nearest.push_back(std::floor(centres.back() + 0.5));
      }
      CHECK(near(resize2d(ramp, {to, 1}, {.align_corners = corners}), centres, 1e-14));
      CHECK(near(resize2d(transpose(ramp, {0, 2, 1, 3}), {1, to}, {Interpolation::nearest, corners}), nearest,
                 0));
    }
  }
  CHECK(near(resize2d(tensor({{{{1}, {infinity}}}}), {1, 3}), {1, infinity, infinity}));
}
