// Sampling, detection and Fourier transforms.
#include <numbers>

#include "op_checks.h"

TEST_CASE("ONNX's GridSample pads in three ways, however far outside") {
  const auto sampled = [](const std::string& attributes, const Tensor& places) {
    return run_node("GridSample<" + attributes + ">", {ramp({1, 1, 3}), reshape(places, {1, -1, 1})}, newest);
  };
  const Tensor places = tensor({-1.5, 0.5, 2, 4});
  CHECK(near(sampled("align_corners = 1", places), {0.5, 2.5, 0, 0}));
  CHECK(near(sampled(R"(align_corners = 1, padding_mode = "border")", places), {1, 2.5, 3, 3}));
  CHECK(near(sampled(R"(align_corners = 1, padding_mode = "reflection")", places), {1.5, 2.5, 2, 2}));
  CHECK(near(sampled(R"(mode = "nearest", align_corners = 1)", tensor({-0.5, 0.5})), {1, 3}));
  CHECK(near(sampled(R"(mode = "cubic")", tensor({0, 1e30, -infinity, not_a_number})),
             {2, 0, 0, not_a_number}));
  CHECK(near(run_node("GridSample", {full({1, 1, 1}, infinity), full({1, 1, 1}, 9)}, newest), {0}));
  CHECK(near(
      run_node(R"(GridSample<padding_mode = "reflection">)", {zeros({1, 1, 0}), zeros({1, 1, 1})}, newest),
      {0}));

  const Tensor image = ramp({1, 2, 3, 4});
  const Tensor grid = run_node("AffineGrid", {tensor({{{-1, 0, 0}, {0, 1, 0}}}), ints({1, 2, 3, 4})}, newest);
  CHECK(same(run_node(R"(GridSample<mode = "bilinear">)", {image, grid}, 16), flip(image, 3), 1e-6));
}

TEST_CASE("ONNX's regions and deformed windows") {
  const Tensor image = ramp({1, 1, 2, 4});
  CHECK(near(
      run_node("RoiAlign<output_width = 2>", {image, tensor({{0, 0, 4, 2}, {1, 1, 1, 1}}), ints({0, 0})}),
      {3.5, 5.5, 0, 0}));
  CHECK(run_node("RoiAlign", {image, zeros({0, 4}), zeros({0}, DType::int64)}).shape() == Shape{0, 1, 1, 1});
  CHECK(throws<IndexError>([&] { return run_node("RoiAlign", {image, ones({1, 4}), ints({1})}); }));
  const Tensor taps = ramp({1, 1, 2, 2});
  CHECK(same(run_node("DeformConv<pads = [0, 1, 0, 0]>", {image, taps, zeros({1, 8, 1, 4})}),
             run_node("Conv<pads = [0, 1, 0, 0]>", {image, taps}), 1e-6));
  CHECK(near(run_node("Col2Im<pads = [1, 0]>", {ramp({1, 2, 3}), ints({3}), ints({2})}), {6, 8, 6}));
  const std::string window = "<kernel_shape = [2, 2], strides = [2, 2]>";
  CHECK(near(run_node("MaxUnpool" + window, run_node("MaxPool" + window, {image}, newest, 2)),
             {0, 0, 0, 0, 0, 6, 0, 8}));
}

TEST_CASE("ONNX's NonMaxSuppression keeps the best of boxes that overlap") {
  const Tensor boxes = tensor({{{0, 0, 1, 2}, {1, 1, 0, 0}, {5, 5, 6, 6}}});
  const auto kept = [&](const Tensor& scores, int most, double overlap, const Tensor& least = {}) {
    return run_node("NonMaxSuppression",
                    {boxes, reshape(scores, {1, -1, 3}), ints(most), tensor(overlap), least});
  };
  CHECK(same(kept(tensor({1, 2, 1, 3, 3, 0}), 9, 0.4, tensor(0)), ints({{0, 0, 1}, {0, 0, 2}, {0, 1, 0}})));
  CHECK(same(kept(tensor({1, 2, 1}), 2, 0.5), ints({{0, 0, 1}, {0, 0, 0}})));
  CHECK(same(kept(tensor({not_a_number, 2, not_a_number}), 9, 1), ints({{0, 0, 1}})));
  CHECK(kept(ones({3}), -1, 0).shape() == Shape{0, 3});
  CHECK(throws<InvalidArgument>([&] { return kept(ones({3}), 1, 1.5); }, {"[0, 1]"}));
}

TEST_CASE("ONNX's DFT is right at prime, split and long lengths, and inverts") {
  for (const int length : {1, 7, 67, 134, 400, 1 << 14}) {
    CAPTURE(length);
    const int turns = length / 3;
    const Tensor angles = arange(0, length, 1, DType::float64) * (2 * std::numbers::pi * turns / length);
    const Tensor spike = cast(equal(arange(0, length), turns), DType::float64);
    CHECK(same(run_node("DFT", {stack({cos(angles), sin(angles)}, 1)}) / length, stack({spike, spike * 0}, 1),
               1e-9));
    const Tensor x = Rng(7).normal({2, length, 1}, DType::float64);
    const Tensor half = run_node("DFT<onesided = 1>", {x});
    CHECK(same(run_node("DFT<onesided = 1, inverse = 1>", {half, ints(length)}), x, 1e-9));
    CHECK(same(slice(run_node("DFT<inverse = 1>", {run_node("DFT", {x})}), 2, 0, 1), x, 1e-9));
  }
  CHECK(near(run_node("STFT", {ramp({1, 5}), ints(2), tensor({1, 2})}), {5, 0, -3, 0, 11, 0, -5, 0}));
  CHECK(near(run_node("HannWindow<periodic = 0>", {ints(3)}), {0, 1, 0}));
}

TEST_CASE("ONNX's image and signal ops have the right derivatives") {
  Rng rng(8);
  const auto any = [&](const Shape& shape) { return rng.normal(shape, DType::float64); };
  check_op("GridSample", {any({2, 1, 2, 2}), any({2, 1, 2, 2}) / 2});
  check_op(R"(GridSample<mode = "cubic", padding_mode = "reflection">)", {any({1, 2, 3}), any({1, 3, 1})});
  check_op("AffineGrid", {any({1, 2, 3}), ints({1, 1, 2, 1})});
  check_op("RoiAlign<sampling_ratio = 2>",
           {any({1, 1, 3, 3}), tensor<double>({{0.3, 0.4, 2.2, 2.9}}), ints({0})});
  check_op("DeformConv", {any({1, 1, 3}), any({1, 1, 2}), any({1, 2, 2}), any({1}), any({1, 2, 2})});
  check_op("Col2Im", {any({1, 2, 2}), ints({3}), ints({2})});
  check_op("MaxUnpool<kernel_shape = [2]>", {any({1, 1, 2}), ints({{{0, 2}}})});
  check_op("DFT<inverse = 1, onesided = 1>", {any({3, 2})});
  check_op("STFT", {any({1, 5, 1}), ints(2), any({3})});
}

TEST_CASE("ONNX's image and signal ops refuse what does not fit") {
  CHECK(refuses_to_load(R"(GridSample<mode = "bilinear">)", 2, {"'mode'"}));
  CHECK(refuses_to_load("RoiAlign<output_height = 0>", 3, {"'output_height'"}));
  CHECK(refuses_to_load("DeformConv<offset_group = 0>", 3, {"'offset_group'"}));
  CHECK(refuses_to_load("MaxUnpool", 2, {"'kernel_shape'"}));
  const Tensor image = ones({1, 1, 2, 2});
  CHECK(rejects("GridSample", {image, ones({1, 2, 2, 3})}, {"grid"}));
  CHECK(rejects("AffineGrid", {ones({2, 2, 3}), ints({1, 1, 2, 2})}, {"matrices"}));
  CHECK(rejects("RoiAlign", {image, tensor({{0, 0, 1, infinity}}), ints({0})}, {"out of range"}));
  CHECK(rejects("DeformConv", {image, image, image}, {"[1, 8, 1, 1]"}));
  CHECK(rejects("Col2Im", {ones({1, 2, 3}), ints({3}), ints({2})}, {"2 blocks"}));
  CHECK(throws<IndexError>(
      [] { return run_node("MaxUnpool<kernel_shape = [2]>", {ones({1, 1, 1}), ints({{{2}}})}); }));
  CHECK(rejects("NonMaxSuppression", {ones({1, 2, 4}), ones({1, 1, 3})}, {"do not fit"}));
  CHECK(rejects("DFT", {ones({4, 3})}, {"last axis"}));
  CHECK(rejects("DFT", {ones({4, 1}), {}, ints(1)}, {"last axis"}));
  CHECK(rejects("DFT", {ones({4, 1}), ints(0)}, {"length"}));
  CHECK(rejects("DFT", {ones({4099, 1})}, {"4096"}));
  CHECK(rejects("DFT<onesided = 1>", {ones({4, 2})}, {"real"}));
  CHECK(rejects("STFT", {ones({1, 4, 1}), ints(0)}, {"every 0"}));
  CHECK(rejects("HannWindow", {ints(-1)}, {"negative"}));
}
