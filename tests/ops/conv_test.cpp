#include <thread>

#include "ops/windows.h"

namespace {

// The result and both gradients, against plain loops.
void check_random_convolution(Rng& rng, DType dtype, std::int64_t most_channels) {
  const Padding padding = draw_between(rng, 0, 1) == 0 ? Padding::valid : Padding::same;
  const std::int64_t most_dilation = draw_between(rng, 1, 3);
  const SlidingAxis down = SlidingAxis::random(rng, padding, most_dilation);
  const SlidingAxis across = SlidingAxis::random(rng, padding, most_dilation);
  const std::int64_t batch = draw_between(rng, 1, 3);
  const bool depthwise = draw_between(rng, 0, 5) == 0;
  const std::int64_t groups = depthwise ? most_channels : std::max<std::int64_t>(draw_between(rng, -1, 3), 1);
  const std::int64_t inputs = depthwise ? 1 : draw_between(rng, 1, most_channels);
  const std::int64_t outputs = groups * draw_between(rng, 1, depthwise ? 2 : most_channels);
  const Tensor x = whole_numbers(rng, {batch, down.image, across.image, groups * inputs}, dtype);
  const Tensor w = whole_numbers(rng, {down.taps, across.taps, inputs, outputs}, dtype);
  const Tensor g = whole_numbers(rng, {batch, down.result, across.result, outputs}, dtype);
  const ConvOptions options{{down.stride, across.stride}, padding, {down.dilation, across.dilation}};
  CAPTURE(x.shape(), w.shape(), g.shape(), down.stride, across.stride, down.dilation, across.dilation);

  const Values xs = x.to_vector<double>(), ws = w.to_vector<double>(), gs = g.to_vector<double>();
  Values y(gs.size()), dx(xs.size()), dw(ws.size());
  for_each_tap(batch, down, across, [&](std::int64_t to, std::int64_t from, std::int64_t tap) {
    for (std::int64_t o = 0; o < outputs; ++o) {
      for (std::int64_t i = 0; i < inputs; ++i) {
        const std::int64_t in_x = (from * groups + o / (outputs / groups)) * inputs + i;
        const std::int64_t in_w = (tap * inputs + i) * outputs + o;
        y[to * outputs + o] += xs[in_x] * ws[in_w];
        dx[in_x] += gs[to * outputs + o] * ws[in_w];
        dw[in_w] += gs[to * outputs + o] * xs[in_x];
      }
    }
  });
  const auto [result, image_gradient] = vjp([&](const Tensor& v) { return conv2d(v, w, options); }, x, g);
  const Tensor filter_gradient = vjp([&](const Tensor& v) { return conv2d(x, v, options); }, w, g).second;
  CHECK(same(result, cast(from_span(y, g.shape()), dtype)));
  CHECK(same(image_gradient, cast(from_span(dx, x.shape()), dtype)));
  CHECK(same(filter_gradient, cast(from_span(dw, w.shape()), dtype)));
}

Tensors convolution_and_gradients(const Tensor& x, const Tensor& w) {
  GradientTape tape;
  tape.watch(x);
  tape.watch(w);
  const Tensor y = conv2d(x, w, {.padding = Padding::same});
  Tensors results = tape.gradient(sum(square(y)), Tensors{x, w});
  results.push_back(y);
  return results;
}

}  // namespace

TEST_CASE("conv2d and its gradients equal plain loops, in every float type", "[windows]") {
  Rng rng(1);
  for (int i = 0; i < 150; ++i) check_random_convolution(rng, DType::float32, 18);
  for (const DType dtype : {DType::float64, DType::float16, DType::bfloat16}) {
    for (int i = 0; i < 25; ++i) check_random_convolution(rng, dtype, 6);
  }
}

TEST_CASE("conv2d_transpose is the image gradient of conv2d, with Keras' size", "[windows]") {
  Rng rng(2);
  for (int i = 0; i < 40; ++i) {
    const Padding padding = i % 2 == 0 ? Padding::valid : Padding::same;
    const SlidingAxis axis = SlidingAxis::random(rng, padding, 2);
    const ConvOptions options{{axis.stride, 2}, padding, {axis.dilation, 1}};
    const Tensor x = whole_numbers(rng, {2, axis.result, 3, 4}, DType::float32);
    const Tensor w = whole_numbers(rng, {axis.taps, 3, 5, 4}, DType::float32);
    const std::int64_t overhang =
        std::max<std::int64_t>((axis.taps - 1) * axis.dilation + 1 - axis.stride, 0);
    const std::int64_t valid = padding == Padding::valid ? 1 : 0;
    const Tensor image = zeros({2, axis.result * axis.stride + valid * overhang, 6 + valid, 5});
    CHECK(same(conv2d_transpose(x, w, options),
               vjp([&](const Tensor& v) { return conv2d(v, w, options); }, image, x).second));
  }
}

TEST_CASE("convolutions have third derivatives in both modes") {
  Rng rng(3);
  const ConvOptions options{{2, 1}, Padding::same, {1, 2}};
  const Tensor x = rng.normal({1, 3, 2, 2}, DType::float64);
  const auto grouped = [&](const Tensors& v) { return Tensors{sin(conv2d(v[0], v[1], options))}; };
  const auto upward = [&](const Tensors& v) { return Tensors{sin(conv2d_transpose(v[0], v[1], options))}; };
  const Tensor w = rng.normal({2, 2, 1, 2}, DType::float64) / 2;
  CHECK_NOTHROW(check_gradients(grouped, {x, w}, {.order = 3}));
  CHECK_NOTHROW(check_gradients(upward, {x, w}, {.order = 3}));
}

TEST_CASE("large convolutions repeat bit for bit, from any thread, and agree with float64") {
  const ThreadCount threads(3);
  Rng rng(4);
  const Tensor x = rng.normal({5, 20, 20, 20});
  const Tensor w = rng.normal({3, 3, 20, 12}) / 64;
  const Tensors first = convolution_and_gradients(x, w);
  const Tensors wide = convolution_and_gradients(cast(x, DType::float64), cast(w, DType::float64));
  Tensors theirs;
  std::thread other([&] { theirs = convolution_and_gradients(x, w); });
  const Tensors again = convolution_and_gradients(x, w);
  other.join();
  for (std::size_t i = 0; i < first.size(); ++i) {
    CHECK(same(again[i], first[i]));
    CHECK(same(theirs[i], first[i]));
    CHECK(same(first[i], cast(wide[i], DType::float32), 1e-4));
  }
}

TEST_CASE("a convolution's workspace is far smaller than all its patches") {
  const DeviceScope host(Device::cpu());  // a GPU takes bands larger than all of these
  const ThreadCount threads(2);
  const Tensor x = Rng(5).normal({4, 64, 64, 4}, DType::float64);
  const Tensor w = Rng(6).normal({7, 7, 4, 1}, DType::float64);
  const auto patch_bytes = static_cast<std::size_t>(x.size()) * 7 * 7 * sizeof(double);
  CHECK(extra_bytes([&] { convolution_and_gradients(x, w); }) < patch_bytes / 5);
}

TEST_CASE("convolutions take empty tensors and vast steps") {
  CHECK(conv2d(ones({0, 4, 4, 2}), ones({3, 3, 2, 5})).shape() == Shape{0, 2, 2, 5});
  CHECK(conv2d(ones({1, 0, 4, 2}), ones({3, 3, 2, 5})).shape() == Shape{1, 0, 2, 5});
  CHECK(conv2d(ones({1, 4, 4, 2}), ones({3, 3, 2, 0})).shape() == Shape{1, 2, 2, 0});
  CHECK(same(conv2d(ones({1, 4, 4, 0}), ones({3, 3, 0, 5})), zeros({1, 2, 2, 5})));
  CHECK(same(conv2d_transpose(ones({1, 0, 1, 2}), ones({3, 3, 1, 2})), zeros({1, 2, 3, 1})));
  CHECK(same(slope([](const Tensor& w) { return conv2d(ones({0, 4, 4, 2}), w); }, ones({3, 3, 2, 5})),
             zeros({3, 3, 2, 5})));
  const Tensor x = ones({1, 3, 3, 32});
  const Tensor w = ones({3, 3, 32, 32});
  CHECK(same(conv2d(x, w, {.strides = INT64_MAX}), full({1, 1, 1, 32}, 288)));
  CHECK(same(conv2d(x, w, {.padding = Padding::same, .dilations = std::int64_t{1} << 40}), x * 32));
}

TEST_CASE("convolutions explain bad arguments") {
  const Tensor x = ones({1, 4, 4, 6});
  const Tensor w = ones({3, 3, 6, 2});
  const auto refuses = [](const Tensor& image, const Tensor& filter, ConvOptions options, const char* words) {
    return throws<InvalidArgument>([&] { return conv2d(image, filter, options); },
                                   {"conv2d", "conv_test.cpp", words});
  };
  CHECK(refuses(x[0], w, {}, "[4, 4, 6]"));
  CHECK(refuses(x, w[0], {}, "[3, 6, 2]"));
  CHECK(refuses(x, ones({3, 3, 4, 2}), {}, "6 channels"));
  CHECK(refuses(x, ones({3, 3, 0, 2}), {}, "6 channels"));
  CHECK(refuses(x, ones({3, 3, 2, 2}), {}, "3 groups"));
  CHECK(refuses(x, ones({0, 3, 6, 2}), {}, "[0, 3]"));
  CHECK(refuses(x, w, {.strides = {1, 0}}, "strides"));
  CHECK(refuses(x, w, {.dilations = -1}, "dilations"));
  CHECK(refuses(x, w, {.dilations = 2}, "[5, 5] does not fit"));
  CHECK(refuses(x, w, {.padding = Padding::same, .dilations = INT64_MAX}, "overflow"));
  CHECK(refuses(x, cast(w, DType::float64), {}, "cast"));
  CHECK(refuses(cast(x, DType::int32), cast(w, DType::int32), {}, "floats"));
  CHECK(
      throws<InvalidArgument>([&] { return conv2d_transpose(x, w); }, {"conv2d_transpose", "[3, 3, 6, 2]"}));
  CHECK(throws<InvalidArgument>(
      [&] { return conv2d_transpose(x, ones({1, 1, 1, 6}), {.strides = INT64_MAX}); }));
}
