#include "ops/windows.h"

namespace {

// Values, gradients and tangents against plain loops. The few distinct values make many ties.
void check_random_pooling(Rng& rng, DType dtype, std::int64_t channels) {
  const Padding padding = draw_between(rng, 0, 1) == 0 ? Padding::valid : Padding::same;
  const SlidingAxis down = SlidingAxis::random(rng, padding, 1);
  const SlidingAxis across = SlidingAxis::random(rng, padding, 1);
  const PoolOptions options{{down.taps, across.taps}, {down.stride, across.stride}, padding};
  const Tensor x = whole_numbers(rng, {2, down.image, across.image, channels}, dtype);
  const Tensor t = whole_numbers(rng, x.shape(), dtype);
  const Tensor g = whole_numbers(rng, {2, down.result, across.result, channels}, dtype);
  CAPTURE(x.shape(), g.shape(), down.taps, across.taps, down.stride, across.stride);

  const Values xs = x.to_vector<double>(), ts = t.to_vector<double>(), gs = g.to_vector<double>();
  const auto for_each_pair = [&](auto body) {
    for_each_tap(2, down, across, [&](std::int64_t to, std::int64_t from, std::int64_t /*tap*/) {
      for (std::int64_t c = 0; c < channels; ++c) body(to * channels + c, from * channels + c);
    });
  };
  Values top(gs.size(), -infinity), count(gs.size()), average(gs.size()), top_tangent(gs.size());
  Values top_gradient(xs.size()), average_gradient(xs.size());
  std::vector<std::int64_t> winner(gs.size());
  for_each_pair([&](std::int64_t to, std::int64_t from) {
    if (xs[from] > top[to]) winner[to] = from;
    top[to] = xs[winner[to]];
    top_tangent[to] = ts[winner[to]];
    ++count[to];
  });
  for_each_pair([&](std::int64_t to, std::int64_t from) {
    average[to] += xs[from] / count[to];
    average_gradient[from] += gs[to] / count[to];
    if (from == winner[to]) top_gradient[from] += gs[to];
  });

  const Function largest = [&](const Tensor& v) { return max_pool2d(v, options); };
  const Function averaged = [&](const Tensor& v) { return avg_pool2d(v, options); };
  const double tolerance = dtype == DType::float16 ? 1e-3 : 1e-6;
  CHECK(same(largest(x), cast(from_span(top, g.shape()), dtype)));
  CHECK(near(vjp(largest, x, g).second, top_gradient, 0));
  CHECK(near(jvp(largest, x, t).second, top_tangent, 0));
  CHECK(near(averaged(x), average, tolerance));
  CHECK(near(vjp(averaged, x, g).second, average_gradient, tolerance));
}

Tensor pixel_row(const Values& values) { return from_span(values, {1, 1, values.size(), 1}); }

}  // namespace

TEST_CASE("pooling and its derivatives equal plain loops", "[windows]") {
  Rng rng(1);
  for (const DType dtype : {DType::float32, DType::float64, DType::float16}) {
    for (int i = 0; i < 30; ++i) check_random_pooling(rng, dtype, i == 0 ? 300 : draw_between(rng, 1, 19));
  }
}

TEST_CASE("pooling strides default to the window") {
  CHECK(max_pool2d(ones({2, 7, 6, 3})).shape() == Shape{2, 3, 3, 3});
  CHECK(avg_pool2d(ones({2, 7, 6, 3}), {.window = {3, 1}}).shape() == Shape{2, 2, 6, 3});
}

TEST_CASE("max pooling keeps NaN and -inf, and a gradient goes to its winner alone") {
  const Function pairs = [](const Tensor& v) { return max_pool2d(v, {.window = {1, 2}}); };
  const Tensor x =
      pixel_row({not_a_number, 1, 1, not_a_number, -infinity, -infinity, not_a_number, not_a_number});
  CHECK(near(pairs(x), {not_a_number, not_a_number, -infinity, not_a_number}));
  CHECK(near(vjp(pairs, x, pixel_row({1, infinity, 3, 4})).second, {1, 0, 0, infinity, 3, 0, 4, 0}));
  const PoolOptions padded{.window = 3, .strides = 1, .padding = Padding::same};
  CHECK(near(max_pool2d(pixel_row({-infinity, -infinity, -5}), padded), {-infinity, -5, -5}));
  CHECK(near(avg_pool2d(pixel_row({not_a_number, 1, 3}), padded), {not_a_number, not_a_number, 2}));
}

TEST_CASE("pooling has third derivatives in both modes") {
  const PoolOptions options{.window = {3, 2}, .strides = {2, 1}, .padding = Padding::same};
  const auto both = [&](const Tensors& v) {
    return Tensors{sin(max_pool2d(v[0], options)), sin(avg_pool2d(v[0], options))};
  };
  CHECK_NOTHROW(check_gradients(both, {Rng(2).normal({1, 4, 3, 2}, DType::float64)}, {.order = 3}));
}

TEST_CASE("pooling gives the same bits on any number of threads") {
  const Tensor x = Rng(3).normal({1, 61, 50, 33});
  const auto gradient_on = [&](int count) {
    const ThreadCount threads(count);
    const PoolOptions options{.window = 3, .strides = 2, .padding = Padding::same};
    return slope([&](const Tensor& v) { return max_pool2d(v, options) * avg_pool2d(v, options); }, x);
  };
  CHECK(same(gradient_on(3), gradient_on(1)));
}

TEST_CASE("pooling takes empty images and vast windows") {
  CHECK(max_pool2d(ones({0, 4, 4, 3})).shape() == Shape{0, 2, 2, 3});
  CHECK(slope([](const Tensor& v) { return max_pool2d(v) + avg_pool2d(v); }, ones({1, 0, 4, 3})).size() == 0);
  const PoolOptions everything{.window = INT64_MAX, .padding = Padding::same};
  CHECK(near(max_pool2d(pixel_row({1, 5, 3}), everything), {5}));
  CHECK(
      near(slope([&](const Tensor& v) { return avg_pool2d(v, everything); }, pixel_row({1, 5})), {0.5, 0.5}));
  CHECK(near(avg_pool2d(full({1, 1000, 1000, 1}, 0.1), everything), {0.1F}, 0));
}

TEST_CASE("pooling explains bad arguments") {
  const Tensor x = ones({1, 4, 4, 3});
  CHECK(throws<InvalidArgument>([&] { return max_pool2d(x[0]); },
                                {"max_pool2d", "[4, 4, 3]", "pool_test.cpp"}));
  CHECK(
      throws<InvalidArgument>([&] { return avg_pool2d(x, {.window = 5}); }, {"avg_pool2d", "[1, 4, 4, 3]"}));
  CHECK(throws<InvalidArgument>([&] { return max_pool2d(x, {.window = 0}); }, {"window"}));
  CHECK(throws<InvalidArgument>([&] { return max_pool2d(x, {.strides = 0}); }, {"strides"}));
  CHECK(throws<InvalidArgument>([&] { return avg_pool2d(cast(x, DType::int32)); }, {"floats"}));
}
