// Convolutions and products that take in what follows them, their packed weights, and channels-first models.
#include <tape/functional.h>

#include <random>
#include <thread>

#include "compile/steps.h"
#include "kernels/cpu/onednn.h"
#include "kernels/hard_conditions.h"

namespace {

// Small integers, so that every order of a sum gives the same bits.
Tensor small_integers(Rng& rng, const Shape& shape) {
  return cast(rng.integers(shape, -3, 4), DType::float32);
}

Tensor looped_convolution(const Tensor& x, const Tensor& oihw, const ConvOptions& options,
                          const Shape& result) {
  const std::vector<float> image = x.to_vector<float>(), filter = oihw.to_vector<float>();
  const std::int64_t height = x.dim(1), width = x.dim(2), channels = x.dim(3);
  const std::int64_t inputs = oihw.dim(1), rows = oihw.dim(2), columns = oihw.dim(3);
  std::vector<float> sums(detail::element_count(result));
  for (std::int64_t at = 0; at < std::ssize(sums); ++at) {
    const std::int64_t output = at % result[3], pixel = at / result[3];
    const std::int64_t top = pixel / result[2] % result[1] * options.strides.height() - options.pads[0].first;
    const std::int64_t left = pixel % result[2] * options.strides.width() - options.pads[1].first;
    const std::int64_t first = output / (result[3] * inputs / channels) * inputs;
    for (std::int64_t tap = 0; tap < rows * columns; ++tap) {
      const std::int64_t i = top + tap / columns * options.dilations.height(),
                         j = left + tap % columns * options.dilations.width();
      if (i < 0 || i >= height || j < 0 || j >= width) continue;
      const float* from =
          &image[((pixel / (result[1] * result[2]) * height + i) * width + j) * channels + first];
      for (std::int64_t c = 0; c < inputs; ++c)
        sums[at] += from[c] * filter[(output * inputs + c) * rows * columns + tap];
    }
  }
  return from_span(sums, result);
}

Tensor convolve_channels_first(const Tensor& x, const Tensor& oihw) {
  const Tensor y =
      conv2d(transpose(x, {0, 2, 3, 1}), transpose(oihw, {2, 3, 1, 0}), {.padding = Padding::same});
  return transpose(y, {0, 3, 1, 2});
}

// The seed alone decides the ops, which keep a shape of [b, c, h, w].
Tensors random_work_on_images(unsigned seed, const Tensors& in) {
  std::mt19937 random(seed);
  const auto below = [&](std::int64_t bound) { return static_cast<int>(random() % bound); };
  const Shape shape = in[0].shape();
  Tensors live = {in[0], convolve_channels_first(in[0], in[1])};
  const auto next = [&](const Tensor& x, const Tensor& y) -> Tensor {
    const int axis = below(4);
    const std::int64_t cut = below(shape[axis]);
    Paddings widths(4);
    widths[axis] = {1 + cut, 2};
    switch (below(11)) {
      case 0: return tanh(convolve_channels_first(x, in[1]) + y);
      case 1: return (convolve_channels_first(x, in[1]) - in[2]) * in[2];
      case 2: return x * sigmoid(mean(y, {2, 3}, true));
      case 3: return concat({slice(x, axis, cut, shape[axis]), sin(slice(y, axis, 0, cut))}, axis);
      case 4: return slice(cos(pad(x, widths)), axis, 1, 1 + shape[axis]);
      case 5: return x - expand_dims(mean(x * y, axis), axis);
      case 6: return transpose(tanh(transpose(x, {0, 2, 3, 1}) + 1), {0, 3, 1, 2}) + y;
      case 7: return reshape(sin(reshape(x, {-1})), shape) - y;
      case 8: return x.at(indexing::Range(), below(shape[1])).add(sum(y, 1) / 4);
      case 9: return square(softmax(x, axis)) + flip(y, axis);
      default:
        return transpose(avg_pool2d(transpose(x, {0, 2, 3, 1}), {{3, 2}, {1, 1}, Padding::same}),
                         {0, 3, 1, 2});
    }
  };
  for (unsigned i = 0; i < 3 + seed % 7; ++i) {
    const Tensor other = live[below(std::ssize(live))];
    live.push_back(next(Tensor(live.back()), other));
  }
  return {live.back(), sum(cos(live[below(std::ssize(live))]), 1)};
}

}  // namespace

TEST_CASE("a layer's convolution gives a plain loop's sums, packed or not", "[compile][layers]") {
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto from = [&](std::int64_t least, std::int64_t most) {
      return least + static_cast<std::int64_t>(random() % (most - least + 1));
    };
    detail::Thresholds limits = seed % 3 == 0 ? detail::usual_thresholds : shrunk_thresholds(seed);
    limits.least_layer_channels = 1;
    const WithThresholds shrunk(limits);
    const GuardPages guard(seed % 2 == 0);
    const bool is_depthwise = seed % 4 == 1, is_deep = seed % 10 == 2;
    const std::int64_t channels = is_depthwise ? from(2, 120) : is_deep ? from(100, 400) : from(1, 20);
    const std::int64_t outputs = is_depthwise ? channels : seed % 5 == 0 ? from(60, 200) : from(1, 40);
    ConvOptions options{{from(1, 3), from(1, 2)}, Padding::valid, {from(1, 2), from(1, 2)}};
    std::vector<std::int64_t> taps, sides;
    for (int axis = 0; axis < 2; ++axis) {
      taps.push_back(seed % 7 == 0 ? 1 : from(1, is_deep ? 2 : 4));
      const std::int64_t span =
          (taps[axis] - 1) * (axis == 0 ? options.dilations.height() : options.dilations.width()) + 1;
      options.pads.emplace_back(from(0, span - 1), from(0, span - 1));
      sides.push_back(from(std::max<std::int64_t>(span - options.pads[axis].first, 1), span + 4 + 7 * axis));
    }
    Rng rng(seed);
    const Tensor x = small_integers(rng, {from(1, 3), sides[0], sides[1], channels});
    Variable filter(small_integers(rng, {outputs, is_depthwise ? 1 : channels, taps[0], taps[1]}));
    const Tensor bias = small_integers(rng, {outputs});
    const auto layer = compile(
        [&](const Tensor& image) { return conv2d(image, transpose(filter, {2, 3, 1, 0}), options) + bias; });
    for (int call = 0; call < 3; ++call) {
      if (call == 1) filter.assign(small_integers(rng, filter.shape()));
      const Tensor y = layer(x);
      REQUIRE(same(y, looped_convolution(x, filter.value(), options, y.shape()) + bias, 0));
    }
    REQUIRE(steps_with(layer.describe(), "conv2d(add)") == 1);
  }
}

TEST_CASE("a product with steady weights has the same bits, packed or not", "[compile][layers]") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    detail::Thresholds limits = seed % 2 == 0 ? detail::usual_thresholds : shrunk_thresholds(seed);
    limits.least_packed_weights = limits.least_layer_channels = 1;
    const WithThresholds shrunk(limits);
    const GuardPages guard(seed % 4 < 2);
    const std::int64_t m = 2 + seed * 7 % 23, k = 67 + seed * 131 % 700, n = 2 + seed * 53 % 300;
    Rng rng(seed);
    Variable stored(rng.normal({n + 3, k + 2}));
    const Tensor x = seed % 3 == 0 ? transpose(rng.normal({k, 2, m}), {1, 2, 0}) : rng.normal({2, m, k});
    const Tensor bias = rng.normal({n}), residual = rng.normal({2, m, n});
    const auto function = [&](const Tensor& in) {
      const Tensor weights = seed % 5 < 3 ? transpose(stored) : reshape(stored, {k + 2, n + 3});
      return relu(residual + (matmul(in, slice(slice(weights, 0, 1, k + 1), 1, 2, n + 2)) + bias));
    };
    const auto layer = compile(function);
    const Tensor packed = layer(x);
    REQUIRE(steps_with(layer.describe(), "matmul(2 add, relu)") == 1);
    CHECK(same(packed, function(x), 1e-4));
    stored.assign(stored + 0);
    for (int call = 0; call < 2; ++call) CHECK(same_bits(layer(x), packed));
  }
}

TEST_CASE("what a layer takes in keeps eager's bits", "[compile][layers]") {
  Rng rng(1);
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const Tensor odd = tile(tensor({0.0F, -0.0F, infinity, -infinity, std::nanf(""), 0.3F, -1.7F}), {11});
  for (const std::int64_t inputs : {77, 1}) {
    const Variable filter(small_integers(rng, {3, 3, inputs, 77}));
    const Tensor scale = rng.normal({77}), residual = rng.normal({2, 5, 7, 77});
    const auto steps_of = [&](const Function& ending) {
      const MultiFunction layer = [&](const Tensors& in) {
        return Tensors{ending(conv2d(in[0], filter, {.padding = Padding::same}))};
      };
      return checked_steps(layer, {small_integers(rng, {2, 5, 7, 77})});
    };
    const auto is_one_step = [&](const Function& ending) {
      return steps_with(steps_of(ending), "fused") == 0;
    };
    CHECK(is_one_step([&](const Tensor& y) { return relu(y + odd); }));
    CHECK(is_one_step([&](const Tensor& y) { return relu(residual + ((y - scale) * odd + scale)); }));
    CHECK(is_one_step([&](const Tensor& y) { return clip(odd * y + 0.1, -0.0, 6); }));
    CHECK(is_one_step([&](const Tensor& y) { return clip(y + odd, -0.0, 6); }));
    CHECK(is_one_step([&](const Tensor& y) { return clip(relu(y), 2, -1); }));
    CHECK(is_one_step([&](const Tensor& y) { return clip(y, -1, std::nan("")); }));
    CHECK(is_one_step([&](const Tensor& y) { return leaky_relu(y * residual - odd, 0.1); }));
    CHECK(is_one_step([&](const Tensor& y) { return reshape(y, {70, 77}) + reshape(residual, {70, 77}); }));
    CHECK(!is_one_step([&](const Tensor& y) { return scale - y; }));
    CHECK(!is_one_step([&](const Tensor& y) { return y * y; }));
    CHECK(!is_one_step([&](const Tensor& y) { return y + residual[0]; }));
    CHECK(!is_one_step([&](const Tensor& y) { return clip(y, scale, 6); }));
    CHECK(!is_one_step([&](const Tensor& y) { return reshape(y, {770, 7}) + slice(scale, 0, 0, 7); }));
  }
}

TEST_CASE("a depthwise layer reads a filter of one tap with any strides", "[compile][layers]") {
  Rng rng(1);
  const MultiFunction layer = [](const Tensors& in) {
    return Tensors{relu(conv2d(in[0], slice(transpose(in[1], {2, 3, 1, 0}), 0, 1, 2)))};
  };
  const Tensors inputs = {small_integers(rng, {2, 5, 3, 37}), small_integers(rng, {37, 1, 3, 1})};
  CHECK(steps_with(checked_steps(layer, inputs), "conv2d(relu)") == 1);
}

TEST_CASE("a layer does not keep a large input until a late ending", "[compile][layers]") {
  const Variable weights(ones({1024, 32}));
  const auto branches = compile([&](const Tensor& x) {
    Tensors products;
    for (int i = 0; i < 8; ++i) products.push_back(matmul(tanh(x * (i + 2)), weights));
    for (Tensor& product : products) product = relu(product);
    return products;
  });
  branches(ones({64, 1024}));
  CHECK(branches.stats().arena_bytes < 2 * 64 * 1024 * 4);
}

TEST_CASE("narrow convolutions are left to oneDNN", "[compile][layers]") {
  Rng rng(1);
  const MultiFunction layer = [](const Tensors& in) { return Tensors{relu(conv2d(in[0], in[1]))}; };
  const std::string steps =
      checked_steps(layer, {small_integers(rng, {2, 9, 9, 3}), small_integers(rng, {3, 3, 3, 8})});
  CHECK(steps_with(steps, "conv2d(relu)") == (detail::cpu::onednn_in_use() ? 0 : 1));
}

TEST_CASE("packed weights follow every way of changing a variable", "[compile][layers]") {
  Rng rng(1);
  Variable weights(small_integers(rng, {200, 190}));
  const Tensor x = small_integers(rng, {5, 200});
  const auto layer = compile([&](const Tensor& in) { return matmul(in, weights); });
  const auto is_current = [&] {
    const Tensor expected = matmul(x, weights);
    return same(layer(x), expected, 0) && same(layer(x), expected, 0);
  };
  optim::Sgd sgd({weights}, {.learning_rate = 1});
  const auto step = [&] { return sgd.minimize([&] { return sum(matmul(x, weights)); }); };
  const auto compiled_step = compile(step);
  const auto undone = compile([&](const Tensor& index) {
    weights.assign_add(1);
    return gather(layer(x), index);
  });
  CHECK(is_current());
  weights.assign(small_integers(rng, weights.shape()));
  CHECK(is_current());
  weights.assign_add(1);
  CHECK(is_current());
  step();
  CHECK(is_current());
  for (int call = 0; call < 2; ++call) {
    compiled_step();
    CHECK(is_current());
  }
  CHECK_THROWS_AS(undone(tensor<std::int64_t>({9})), IndexError);
  CHECK(is_current());
}

TEST_CASE("programs share packed weights, which an assignment frees", "[compile][layers]") {
  Rng rng(1);
  Variable weights(rng.normal({512, 512}));
  const std::size_t before = memory_stats().live_bytes, bytes = 4 * 512 * 512;
  const auto copies = [&] { return (memory_stats().live_bytes + bytes / 2 - before) / bytes; };
  {
    const auto layer = compile([&](const Tensor& in) { return matmul(in, weights); });
    for (const std::int64_t batch : {2, 3, 4}) layer(ones({batch, 512}));
    CHECK(copies() == 1);
    for (int call = 0; call < 3; ++call) {
      weights.assign_add(1);
      layer(ones({2, 512}));
      CHECK(copies() == 0);
    }
    layer(ones({2, 512}));
    vmap([&](const Tensor& row) { return row * weights.value()[0]; })(ones({2, 512}));
    CHECK(copies() == 1);
    const auto prefixes = compile([&](const Tensor& in) {
      Tensor total = in;
      for (int rows = 500; rows < 510; ++rows)
        total += matmul(slice(in, 1, 0, rows), slice(weights, 0, 0, rows));
      return total;
    });
    CHECK(same(prefixes(zeros({2, 512})), zeros({2, 512})));
    CHECK(copies() == 2);
  }
  CHECK(copies() == 0);
}

TEST_CASE("threads may race to pack weights", "[compile][layers]") {
  Rng rng(1);
  const Variable weights(small_integers(rng, {200, 190}));
  const Tensor x = small_integers(rng, {9, 200}), expected = matmul(x, weights);
  const auto layer = compile([&](const Tensor& in) { return matmul(in, weights); });
  Tensors results(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (int i = 0; i < 8; ++i)
      threads.emplace_back([&, i] { results[i] = layer(slice(x, 0, 0, 2 + i % 2)); });
  }
  for (int i = 0; i < 8; ++i) CHECK(same(results[i], slice(expected, 0, 0, 2 + i % 2), 0));
}

TEST_CASE("the transposes of a channels-first model cancel", "[compile][layers]") {
  Rng rng(1);
  const Variable filter(rng.normal({48, 48, 3, 3}) / 20), scale(rng.normal({48, 1, 1}));
  const MultiFunction block = [&](const Tensors& in) {
    const Tensor first = relu(convolve_channels_first(in[0], filter) * scale + scale);
    const Tensor second = convolve_channels_first(pad(silu(first), {{0, 0}, {0, 0}, {0, 1}, {1, 0}}), filter);
    const Tensor third = convolve_channels_first(slice(slice(second, 2, 0, 9), 3, 0, 7), filter);
    return Tensors{mean(relu(first + third), {2, 3})};
  };
  const std::string steps = checked_steps(block, {rng.normal({2, 48, 9, 7})}, 1e-4);
  CHECK(steps_with(steps, "conv2d(multiply, add, relu)") == 1);
  CHECK(steps_with(steps, "conv2d(add, relu)") == 1);
  CHECK(steps_with(steps, "[2, 48,") == 0);
}

TEST_CASE("random work on channels-first images gives eager's results and gradients", "[compile][layers]") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const WithThresholds shrunk(seed % 2 == 0 ? detail::usual_thresholds : shrunk_thresholds(seed));
    Rng rng(seed);
    const DType dtype = seed % 3 == 0 ? DType::float64 : DType::float32;
    const std::int64_t channels = 1 + seed % 5;
    const Tensors inputs = {rng.normal({1 + seed % 2, channels, 1 + seed % 7, 5}, dtype),
                            rng.normal({channels, channels, 3, 2}, dtype) / 4,
                            rng.normal({channels, 1, 1}, dtype)};
    const MultiFunction work = [seed](const Tensors& in) { return random_work_on_images(seed, in); };
    checked_steps(seed % 4 == 0 ? work : with_its_gradients(work), inputs,
                  dtype == DType::float64 ? 1e-11 : 1e-3);
  }
}
