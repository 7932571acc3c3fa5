// What ONNX's own tests leave out: newer opsets, corners, and derivatives.
#include "model_text.h"
#include "support/checks.h"

namespace {

// 1, 2, 3, ...
Tensor ramp(const Shape& shape) { return reshape(cumsum(reshape(ones(shape), {-1}), 0), shape); }

}  // namespace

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
      {"LSTM", {any({2, 1, 1}), any({1, 4, 1}), any({1, 4, 1}), any({1, 8})}},
  };
  for (const auto& entry : cases) {
    CAPTURE(entry.first);
    const Tensors& inputs = entry.second;
    const onnx::Model model = one_node(entry.first, inputs);
    Tensors floats = inputs;
    std::erase_if(floats, [](const Tensor& x) { return !x.defined() || x.dtype() != DType::float64; });
    const auto function = [&](const Tensors& varied) {
      Tensors all;
      auto next = varied.begin();
      for (const Tensor& x : inputs) {
        if (x.defined()) all.push_back(x.dtype() == DType::float64 ? *next++ : x);
      }
      return model(all);
    };
    CHECK_NOTHROW(check_gradients(function, floats, {.order = 2}));
  }
}
