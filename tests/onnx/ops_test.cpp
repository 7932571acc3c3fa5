// What ONNX's own tests leave out: newer opsets, corners, and derivatives.
#include "op_checks.h"

TEST_CASE("ONNX scatters reduce duplicates, and take negative indices") {
  const Tensors nd = {tensor({2, 3, 4}), ints({{-1}, {0}, {2}, {-1}}), tensor({5, 1, 0.5, 6})};
  const Tensors elements = {tensor({{2, 3, 4}, {0, 0, 0}}), tensor<int>({{-1, 0, 2, -1}}),
                            tensor({{5, 1, 0.5, 6}})};
  const std::map<std::string, Values> answers = {{"none", {1, 3, 6}},
                                                 {"add", {3, 3, 15.5}},
                                                 {"mul", {2, 3, 60}},
                                                 {"max", {2, 3, 6}},
                                                 {"min", {1, 3, 0.5}}};
  for (const auto& [reduction, answer] : answers) {
    CHECK(near(run_node("ScatterND<reduction = \"" + reduction + "\">", nd), answer));
    CHECK(
        near(run_node("ScatterElements<axis = -1, reduction = \"" + reduction + "\">", elements)[0], answer));
  }
  CHECK(throws<IndexError>([&] { return run_node("ScatterND", {nd[0], ints({{-4}}), ones({1})}); }, {"-4"}));
  CHECK(throws<IndexError>(
      [] { return run_node("ScatterElements", {ones({2, 2}), ints({{2}}), ones({1, 1})}); }));
  const auto product = [&](const Tensor& updates) {
    return run_node(R"(ScatterND<reduction = "mul">)", {nd[0], nd[1], updates});
  };
  CHECK(near(slope(product, tensor({5, 1, 0, 6})), {0, 2, 120, 0}));
}

TEST_CASE("ONNX norms keep their precision far from 0, and with huge values") {
  const Tensor one = ones({1}), zero = zeros({1}), steps = reshape(tensor({0, 1}), {1, 1, 1, 2});
  for (const Tensor& x : {steps + 1e7, steps * 1e30}) {
    CHECK(near(run_node("MeanVarianceNormalization", {x}), {-1, 1}));
    CHECK(near(run_node("InstanceNormalization", {x, one, zero}), {-1, 1}, 1e-4));
    CHECK(near(run_node("BatchNormalization<training_mode = 1>", {x, one, zero, zero, one}, 21, 3)[0],
               {-1, 1}, 1e-4));
  }
  const Tensor huge = reshape(tensor({3e30, 4e30}), {1, 1, 1, 2});
  CHECK(near(run_node("LayerNormalization", {huge, ones({2})}, 21, 3)[2], {2e-30}));
  CHECK(near(run_node("GlobalLpPool", {huge}), {5e30}));
  CHECK(near(run_node("LpPool<kernel_shape = [1, 2]>", {huge}), {5e30}));
  CHECK(near(run_node("LRN<size = 1, alpha = 1.0, beta = 0.5>", {huge}), {1, 1}));
}

TEST_CASE("ONNX gathers take batches and smaller indices") {
  CHECK(near(run_node("GatherND<batch_dims = 1>", {ramp({2, 3}), ints({{-1}, {0}})}), {3, 4}));
  CHECK(near(run_node("GatherElements<axis = 1>", {ramp({2, 3}), ints({{-1, 0}})}), {3, 1}));
}

TEST_CASE("ONNX ops change with the opset") {
  CHECK(near(run_node("Softmax<axis = 1>", {zeros({1, 2, 2})}, 11), {0.25, 0.25, 0.25, 0.25}));
  CHECK(near(run_node("Softmax<axis = 1>", {zeros({1, 2, 2})}, 13), {0.5, 0.5, 0.5, 0.5}));
  CHECK(near(run_node("ReduceMean<axes = [1]>", {ramp({2, 2})}, 17), {1.5, 3.5}));
  CHECK(near(run_node("ReduceMean", {ramp({2, 2}), ints({1})}, 18), {1.5, 3.5}));
  CHECK(near(run_node("ReduceSumSquare<noop_with_empty_axes = 1>", {ramp({2})}), {1, 4}));
  CHECK(run_node("Unsqueeze<axes = [-1, 0]>", {ones({2})}, 11).shape() == Shape{1, 2, 1});
  CHECK(near(run_node("Split<num_outputs = 3>", {ramp({7})}, 18, 3)[2], {7}));
  CHECK(throws<InvalidArgument>([] { return run_node("Split", {ramp({7})}, 13, 3); }));
  CHECK(
      near(run_node(R"(Pad<mode = "wrap">)", {ramp({1, 3}), ints({1, 1}), {}, ints({-1})}), {3, 1, 2, 3, 1}));
  CHECK(near(run_node(R"(Gelu<approximate = "tanh">)", {tensor({-1, 2})}), {-0.158808, 1.954598}));
  const std::string group_norm = "GroupNormalization<num_groups = 1, epsilon = 0.0>";
  CHECK(near(run_node(group_norm, {ramp({1, 2}), tensor({2}), tensor({1})}, 18), {-1, 3}));
  CHECK(near(run_node(group_norm, {ramp({1, 2}), tensor({2, 3}), tensor({1, 0})}, 21), {-1, 3}));
}

TEST_CASE("ONNX ops follow their changes up to the newest opset, and no further") {
  for (int opset = 13; opset <= newest; ++opset)
    CHECK(near(run_node("MatMul", {ramp({2}), ramp({2})}, opset), {5}));
  CHECK(refuses_to_load("MatMul", 2, {"opset 30", "29"}, newest + 1));

  CHECK(near(run_node("Mod", {tensor({-1, 1}), tensor({3, -3})}, 28), {2, -2}));
  CHECK(throws<InvalidArgument>([] { return run_node("Mod", {ones({}), ones({})}, 27); }, {"'fmod'"}));
  CHECK(near(run_node("Gemm<transA = 1>", {ramp({1, 2, 2}), ones({2, 1}), ones({1})}, 29), {5, 7}));
  CHECK(throws<InvalidArgument>([] { return run_node("Gemm", {ones({2}), ones({2, 1})}, 28); }, {"[2]"}));
  const std::string smoothed = "MeanVarianceNormalization<axes = [0], epsilon = 0.5>";
  CHECK(near(run_node(smoothed, {ramp({2})}, 29), {-0.5, 0.5}));
  CHECK(refuses_to_load(smoothed, 1, {"'epsilon'", "opset 28"}, 28));
  const std::string by_channel = R"(SpaceToDepth<blocksize = 2, mode = "CRD">)";
  CHECK(near(run_node(by_channel, {ramp({1, 2, 2, 2})}, 28), {1, 2, 3, 4, 5, 6, 7, 8}));
  CHECK(refuses_to_load(by_channel, 1, {"'mode'"}, 27));
  CHECK(near(run_node("HammingWindow", {ints(2)}, 28), {4.0 / 46, 1}));
  CHECK(near(run_node("HammingWindow", {ints(2)}, 29), {0.08, 1}));
  const std::string mean = R"(ScatterND<reduction = "mean">)";
  CHECK(same(run_node(mean, {ints({INT64_MAX, -1}), ints({{0}, {1}}), ints({INT64_MAX, -2})}, 29),
             ints({INT64_MAX, -2})));
}

TEST_CASE("ONNX ops follow the runtimes where those agree") {
  CHECK(near(run_node("Gemm<beta = 0.0>", {ones({1, 1}), ones({1, 1}), tensor({not_a_number})}), {1}));
  CHECK(near(run_node(R"(Resize<mode = "linear", coordinate_transformation_mode = "align_corners">)",
                      {ramp({4}), {}, tensor({0.6})}),
             {1, 4}));
  CHECK(rejects(
      "AveragePool<kernel_shape = [2], dilations = [2], strides = [3], ceil_mode = 1, count_include_pad = 1>",
      {ones({1, 1, 5})}, {"'count_include_pad'"}));
}

TEST_CASE("ONNX integers truncate and wrap") {
  CHECK(same(run_node("Div", {ints({-7, 7, INT64_MAX, INT64_MIN}), ints({2, -2, 3, -1})}),
             ints({-3, -3, INT64_MAX / 3, INT64_MIN})));
  CHECK(throws<InvalidArgument>([] { return run_node("Mod", {ints(1), ints(0)}); }, {"by 0"}));
  CHECK(near(run_node("Cast<to = 2>", {ints({-1, 257})}), {255, 1}));
  CHECK(same(run_node("Clip", {ints({INT64_MIN, 5}), {}, ints(3)}), ints({INT64_MIN, 3})));
  CHECK(same(run_node("ReduceMean<keepdims = 0>", {ints({1, 2})}), ints(1)));
}

TEST_CASE("ONNX slices and pads reach past the edges") {
  const auto sliced = [](std::int64_t start, std::int64_t end, std::int64_t step) {
    return run_node("Slice", {ramp({3}), ints({start}), ints({end}), {}, ints({step})});
  };
  CHECK(near(sliced(INT64_MAX, INT64_MIN, -2), {3, 1}));
  CHECK(near(sliced(-9, -9, -1), {1}));
  CHECK(near(run_node(R"(Pad<mode = "reflect">)", {ramp({3}), ints({5, 3})}),
             {2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2}));
  CHECK(near(run_node("Pad", {ramp({3}), ints({-4, 3}), tensor(9)}), {9, 9}));
  CHECK(near(run_node(R"(Pad<mode = "edge">)", {ramp({3}), ints({-1, 2})}), {2, 3, 3, 3}));
}

TEST_CASE("ONNX windows take asymmetric pads, dilations and ceil_mode") {
  const Tensor x = ramp({1, 1, 5});
  const std::string window = "<kernel_shape = [3], strides = [2], pads = [1, 0], ceil_mode = 1";
  CHECK(near(run_node("MaxPool" + window + ">", {-x}), {-1, -2, -4}));
  CHECK(near(run_node("AveragePool" + window + ">", {x}), {1.5, 3, 4.5}));
  CHECK(near(run_node("AveragePool" + window + ", count_include_pad = 1>", {x}), {1, 3, 4.5}));
  CHECK(
      near(run_node("AveragePool<kernel_shape = [2], dilations = [3], pads = [0, 1]>", {x}), {2.5, 3.5, 3}));
  // The window that would start after the input is dropped.
  CHECK(near(run_node("MaxPool<kernel_shape = [1], strides = [3], ceil_mode = 1>", {x}), {1, 4}));
  CHECK(near(run_node("MaxPool<kernel_shape = [2], pads = [1, 0]>", {zeros({1, 2, 2})}, 21, 2)[1],
             {0, 0, 2, 2}));
  const Tensor taps = tensor({{{1, 10}}});
  CHECK(near(run_node(R"(Conv<auto_pad = "SAME_LOWER">)", {x, taps}), {10, 21, 32, 43, 54}));
  CHECK(near(run_node("ConvTranspose<group = 2, strides = [2], pads = [1, 0], output_padding = [1]>",
                      {ramp({1, 2, 1}), concat({taps, -taps}, 0), tensor({0, 0.5})}),
             {10, 0, -19.5, 0.5}));
  CHECK(throws<InvalidArgument>([&] { return run_node("Conv", {ramp({1, 2, 3}), concat({taps, taps}, 0)}); },
                                {"'group'"}));
}

TEST_CASE("ONNX Resize follows its newer attributes") {
  const auto resized = [](const std::string& attributes, const Tensor& x, const Tensor& sizes) {
    return run_node("Resize<" + attributes + ">", {x, {}, {}, sizes});
  };
  CHECK(near(resized(R"(mode = "linear", axes = [-1])", ramp({1, 2}), ints({4})), {1, 1.25, 1.75, 2}));
  CHECK(near(resized(R"(mode = "linear", antialias = 1)", ramp({4}), ints({2})), {1.625, 3.375}));
  CHECK(resized(R"(keep_aspect_ratio_policy = "not_larger")", ramp({2, 4}), ints({5, 6})).shape() ==
        Shape{3, 6});
  const std::string floored =
      R"(Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">)";
  CHECK(near(run_node(floored, {ramp({9}), {}, tensor({1 / 3.0})}), {1, 4, 7}));
  CHECK(throws<InvalidArgument>([&] { return run_node(floored, {ramp({9}), {}, tensor({not_a_number})}); }));
}

TEST_CASE("a bidirectional ONNX RNN stops at each sequence's length") {
  const Tensors outputs =
      run_node(R"(RNN<direction = "bidirectional", activations = ["Relu", "Relu"]>)",
               {ramp({2, 2, 1}), ones({2, 1, 1}), full({2, 1, 1}, 10), {}, tensor<int>({2, 1})}, 21, 2);
  CHECK(near(outputs[0], {1, 2, 31, 2, 13, 0, 3, 0}));
  CHECK(near(outputs[1], {13, 2, 31, 2}));
}

TEST_CASE("ONNX's recurrent ops take every activation, with alphas and betas in order") {
  const Tensors inputs = {reshape(tensor({-1, 2}), {1, 2, 1}), ones({1, 1, 1}), ones({1, 1, 1})};
  const std::map<std::string, Values> answers = {
      {R"(["Affine"], activation_alpha = [2.0], activation_beta = [1.0])", {-1, 5}},
      {R"(["ScaledTanh"], activation_alpha = [2.0], activation_beta = [0.5])", {-0.9242343, 1.5231883}},
      {R"(["LeakyRelu"])", {-0.01, 2}},
      {R"(["ThresholdedRelu"], activation_alpha = [-1.0])", {-1, 2}},
      {R"(["HardSigmoid"])", {0.3, 0.9}},
      {R"(["Elu"], activation_alpha = [2.0])", {-1.2642411, 2}},
      {R"(["softsign"])", {-0.5, 2.0 / 3}},
      {R"(["Softplus"])", {0.3132617, 2.126928}}};
  for (const auto& [attributes, answer] : answers)
    CHECK(near(run_node("RNN<activations = " + attributes + ">", inputs), answer));
  // The input gate is 0.5, the candidate 3 and the memory 10, which the forget gate of 7 would not halve.
  const Tensors lstm = {
      ones({1, 1, 1}),    reshape(tensor({0.5, 1, 7, 1}), {1, 4, 1}), zeros({1, 4, 1}), {}, {}, {},
      full({1, 1, 1}, 10)};
  CHECK(near(
      run_node(
          R"(LSTM<input_forget = 1, activations = ["Relu", "Affine", "Affine"], activation_alpha = [3.0, 2.0]>)",
          lstm),
      {13}));
  CHECK(refuses_to_load(R"(RNN<activations = ["ScaledTanh"]>)", 3, {"'activation_alpha'"}));
  CHECK(refuses_to_load(R"(RNN<activations = ["Swish"]>)", 3, {"'Swish'"}));
}

TEST_CASE("ONNX's ConvTranspose in 3-D is the adjoint of its Conv") {
  Rng rng(2);
  const std::string window =
      "<strides = [2, 1, 3], dilations = [1, 2, 1], pads = [1, 0, 0, 0, 1, 2], group = 2";
  const Tensor x = rng.normal({2, 4, 5, 4, 6}), weights = rng.normal({6, 2, 3, 2, 2});
  const auto convolve = [&](const Tensor& v) { return run_node("Conv" + window + ">", {v, weights}); };
  const Tensor y = rng.normal(convolve(x).shape());
  CHECK(same(run_node("ConvTranspose" + window + ", output_padding = [1, 0, 0]>", {y, weights}),
             slope([&](const Tensor& v) { return convolve(v) * y; }, x), 1e-5));
}

TEST_CASE("ONNX's scans, distinct slices and grouped products") {
  CHECK(near(run_node("CumProd<exclusive = 1, reverse = 1>", {ramp({3}), ints(0)}, newest), {6, 3, 1}));
  CHECK(near(run_node("LogCumSumExp", {tensor({-infinity, -1000, -1000, 1000})}, newest),
             {-infinity, -1000, -999.306853, 1000}));
  const Tensors rows = run_node("Unique<axis = 0, sorted = 0>", {ints({{2, 1}, {1, 3}, {2, 1}})}, newest, 4);
  CHECK(same(rows[0], ints({{2, 1}, {1, 3}})));
  CHECK(near(concat({rows[1], rows[2], rows[3]}, 0), {0, 1, 0, 1, 0, 2, 1}));
  CHECK(run_node("Unique", {zeros({0, 2})}).shape() == Shape{0});
  for (const Tensor& groups : {ints({{2}}), ints({{0, 2, 1, 2}})}) {
    CHECK(near(run_node("GroupedMatMul", {ones({1, 1}), ramp({3, 1, 1}), groups}, newest),
               (groups + 1).to_vector<double>()));
    CHECK(throws<IndexError>(
        [&] { return run_node("GroupedMatMul", {ones({1, 1}), ones({3, 1, 1}), groups + 1}, newest); }));
  }
  CHECK(rejects("SwiGLU", {ones({2}), ones({1})}, {"[2]", "[1]"}));
  CHECK(rejects("CenterCropPad", {ones({2, 2}), ints({3})}, {"2 axes"}));
  CHECK(rejects("Det", {ones({2, 3})}, {"[2, 3]"}));
}

TEST_CASE("composite ONNX ops compute 16-bit floats in float32") {
  const Tensor x = full({2}, 300, DType::float16);
  CHECK(same(run_node("Mean", {x * 200, x * 200}), x * 200));
  CHECK(run_node("LayerNormalization", {x, x}, 21, 3)[1].dtype() == DType::float32);
}

TEST_CASE("composite ONNX ops have the right derivatives") {
  Rng rng(3);
  const auto any = [&](const Shape& shape) { return rng.normal(shape, DType::float64); };
  const auto positive = [&](const Shape& shape) { return abs(any(shape)) + 1.5; };
  const std::vector<std::pair<std::string, Tensors>> cases = {
      {"Asinh", {tensor<double>({-2, 0, 3})}},
      {"Acosh", {positive({2})}},
      {"Selu", {any({4})}},
      {"Mod<fmod = 1>", {any({2, 2}) * 9, positive({2})}},
      {"PRelu", {any({2, 3}), any({3})}},
      {"Gemm<transA = 1, alpha = 0.5, beta = 2.0>", {any({2, 3}), any({2, 2}), any({2})}},
      {R"(Pad<mode = "reflect">)", {any({3}), ints({4, -1})}},
      {R"(ScatterND<reduction = "mul">)",
       {any({2, 2}), ints({{1}, {-1}, {1}}), tensor<double>({{0, 2}, {3, 0}, {4, 0}})}},
      {R"(ScatterElements<reduction = "max">)", {any({2, 2}), ints({{1}, {-1}}), any({2, 1})}},
      {"TopK<axis = 0, largest = 0>", {any({3, 2}), ints({2})}},
      {"Conv<pads = [1, 0, 0, 0, 1, 0], group = 2>", {any({1, 2, 2, 2, 2}), any({2, 1, 2, 2, 1}), any({2})}},
      {"ConvTranspose<strides = [2], pads = [0, 1], group = 2>", {any({1, 2, 3}), any({2, 1, 2}), any({2})}},
      {"MaxPool<kernel_shape = [2, 2], dilations = [2, 1], pads = [1, 0, 0, 1]>", {any({1, 1, 3, 3})}},
      {"AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>", {any({1, 1, 3, 3})}},
      {R"(Resize<mode = "cubic">)", {any({2, 3}), {}, {}, ints({3, 2})}},
      {"BatchNormalization<training_mode = 1>", {any({3, 2}), any({2}), any({2}), any({2}), positive({2})}},
      {"LayerNormalization<axis = 0>", {any({2, 2}), any({2, 2})}},
      {"SoftmaxCrossEntropyLoss<ignore_index = -1>", {any({3, 2}), ints({1, -1, 0}), positive({2})}},
      {R"(ScatterND<reduction = "mean">)", {any({2}), ints({{1}, {-1}}), any({2})}},
      {"Gemm<beta = 0.0>", {any({1, 2}), any({2, 1}), any({1})}},
      {"Det", {any({2, 3, 3})}},
      {"GeGLU", {any({2}), any({2})}},
      {"SwiGLU<alpha = 0.5>", {any({2}), any({2})}},
      {"CumProd<exclusive = 1>", {any({3}), ints(0)}},
      {"LogCumSumExp", {any({5})}},
      {"GroupedMatMul", {any({2, 2}), any({2, 2, 1}), ints({{0, 1}, {1, 1}}), any({2, 1})}},
      {"CenterCropPad", {any({3, 1}), ints({2, 2})}},
      {"ConvTranspose<strides = [1, 2, 1]>", {any({1, 1, 2, 2, 1}), any({1, 1, 1, 2, 2})}},
      {R"(GRU<activations = ["Softsign", "Elu"]>)", {any({2, 1, 1}), any({1, 3, 1}), any({1, 3, 1})}},
      {"LSTM", {any({2, 1, 1}), any({1, 4, 1}), any({1, 4, 1}), any({1, 8})}},
  };
  for (const auto& [op, inputs] : cases) check_op(op, inputs);
}
