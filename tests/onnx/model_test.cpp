// A loaded model as a layer: its inputs, variables, state and custom ops.
#include <tape/io.h>

#include <algorithm>
#include <sstream>

#include "model_text.h"
#include "support/checks.h"
#include "support/files.h"

namespace {

using Names = std::vector<std::string>;

Names variable_names(const Variables& variables) {
  Names names;
  for (const Variable& variable : variables) names.push_back(variable.name());
  return names;
}

const char* const scaling_graph = R"((float[1, 2] x, float[2] w) => (float[1, 2] y)
  <float[2] w = {2.0, 3.0}> { y = Mul(x, w) })";

}  // namespace

TEST_CASE("a model's batch size is free, and the rest of its inputs is checked") {
  const onnx::Model model = load_graph(scaling_graph);
  CHECK(model.input_names() == Names{"x"});
  CHECK(model.output_names() == Names{"y"});
  CHECK(near(model({ones({2, 2})})[0], {2, 3, 2, 3}));
  CHECK(model({ones({0, 2})})[0].shape() == Shape{0, 2});
  CHECK(throws<InvalidArgument>([&] { return model({}); }, {"1 inputs", "'x'", "model_test.cpp"}));
  CHECK(throws<InvalidArgument>([&] { return model({ones({2, 1})}); }, {"'x'", "[2, 1]", "[any, 2]"}));
  CHECK(throws<InvalidArgument>([&] { return model({ones({2, 2}, DType::float64)}); }, {"'x'", "float64"}));
  CHECK(throws<InvalidArgument>([&] { return model({Tensor()}); }, {"'x'", "undefined"}));
}

TEST_CASE("an error in a run keeps its type, and names the node and the caller") {
  const onnx::Model model =
      load_graph("(float[n] x, int64[n] i) => (float[n] picked) { picked = Gather(x, i) }");
  const auto pick = [&](int index) { return model({ones({2}), ints({index})}); };
  CHECK(throws<IndexError>([&] { return pick(-3); }, {"Gather", "'picked'", "-3", "model_test.cpp"}));
  const CheckNumerics checking;
  CHECK(throws<NumericsError>([] { return run_node("Log", {zeros({1})}); }, {"Log"}));
  CHECK(near(run_node("MaxPool<kernel_shape = [2], pads = [1, 0]>", {ones({1, 1, 1})}), {1}));
}

TEST_CASE("only initialisers that act as weights are trainable") {
  const onnx::Model model = load_graph(R"((float[n, 1, 2] x) => (float[n, 1, 4] y)
    <float[1] gain = {1.0}, float[1] shift = {0.0}, float[1] mean = {0.0}, float[1] tied = {1.0},
     float[3] scales = {1.0, 1.0, 1.0}, float two = {2.0}, float top = {6.0}, float limit = {0.0},
     float weight = {1.0}, float power = {1.0}, float unused = {1.0}, int64[1] axes = {2}> {
      variance = Identity(tied)
      normal = BatchNormalization(x, gain, shift, mean, variance)
      doubled = Add(scales, scales)
      wide = Resize(normal, , doubled)
      squared = Pow(wide, two)
      clipped = Clip(squared, , top)
      above = Greater(clipped, limit)
      kept = Where(above, clipped, weight)
      exponent = Exp(power)
      raised = Pow(kept, exponent)
      y = Mul(raised, tied)
    })");
  CHECK(variable_names(model.trainable_variables()) == Names{"gain", "shift", "weight", "power"});
  CHECK(variable_names(model.non_trainable_variables()) ==
        Names{"mean", "tied", "scales", "two", "top", "limit", "unused"});
}

TEST_CASE("an initialiser that holds an infinity is a mask, and is not trainable") {
  const std::string mask =
      "graph { initializer { name: 'mask' dims: 2 data_type: 1 float_data: [0, -inf] } }";
  const onnx::Model model =
      load_bytes(model_bytes("(float[n] x) => (float[n] y) { y = Add(x, mask) }", 21, mask));
  CHECK(variable_names(model.non_trainable_variables()) == Names{"mask"});
}

TEST_CASE("a model trains, freezes, nests and keeps its state under the file's names") {
  onnx::Model model = load_graph(scaling_graph);
  optim::Sgd sgd(model.trainable_variables(), {.learning_rate = 1});
  sgd.minimize([&] { return sum(model({ones({1, 2})})[0]); });
  CHECK(near(model.state().at("w"), {1, 2}));
  onnx::Model other = load_graph(scaling_graph);
  CHECK(near(other({ones({1, 2})})[0], {2, 3}));
  other.load_state(model.state());
  CHECK(near(other({ones({1, 2})})[0], {1, 2}));

  const nn::Model outer({{{2}}}, [model](const Tensors& x, nn::Mode) { return model(x); });
  CHECK(outer.state().contains("onnx/w"));
  model.set_trainable(false);
  CHECK(outer.trainable_variables().empty());
}

TEST_CASE("nodes may come in any order, and outputs may be inputs, constants or repeats") {
  const onnx::Model model = load_graph(R"((float[n] x) => (float[n] y, float[n] x, float c, float[n] y) {
    y = Mul(h, h)
    h = Add(x, c)
    c = Constant<value_float = 1.0>()
  })");
  const Tensor x = tensor({1, 2});
  for (int run = 0; run < 2; ++run) {
    const Tensors outputs = model({x});
    CHECK(near(concat({outputs[0], outputs[1], expand_dims(outputs[2], 0), outputs[3]}, 0),
               {4, 9, 1, 2, 1, 4, 9}));
  }
}

TEST_CASE("a long chain of nodes needs neither stack nor memory") {
  constexpr int length = 3000;
  std::string nodes;
  for (int i = length; i > 0; --i)
    nodes += "v" + std::to_string(i) + " = Neg(v" + std::to_string(i - 1) + ")\n";
  const onnx::Model model = load_graph("(float[n] v0) => (float[n] v3000) {" + nodes + "}");
  const Tensor x = arange(0, 1000, 1, DType::float32);
  CHECK(extra_bytes([&] { CHECK(same(model({x})[0], x)); }) <= 3 * 4000);
}

TEST_CASE("Dropout draws only in training mode, from a generator in the state") {
  onnx::Model model = load_graph(R"((float[n] x, float ratio, bool training) => (float[n] y, bool[n] mask) {
    y, mask = Dropout<seed = 7>(x, ratio, training)
  })");
  const auto run = [&](double ratio, bool training) {
    return model({ones({400}), tensor(ratio), tensor<bool>(training)});
  };
  const NamedTensors start = model.state();
  CHECK(same(run(0.75, false)[0], ones({400})));
  CHECK(throws<InvalidArgument>([&] { return run(1, true); }, {"ratio"}));
  const Tensors first = run(0.75, true);
  CHECK(same(first[0], cast(first[1], DType::float32) * 4));
  CHECK(near(mean(first[0]), {1}, 0.3));
  CHECK(!same(run(0.75, true)[0], first[0]));
  model.load_state(start);
  CHECK(same(run(0.75, true)[0], first[0]));
  CHECK(load_graph(R"((float[n] x) => (float[n] y) <bool off = {0}> { y = Dropout(x, , off) })")
            .state()
            .empty());
}

TEST_CASE("unknown ops are reported together, before anything else that is wrong") {
  const char* graph = R"((string[n] x) => (float[n] y) {
    a = test.Twist(x)
    b = test.Relu(a)
    c = ImageDecoder(b)
    y = test.Twist(c)
  })";
  CHECK(
      throws<onnx::UnsupportedOps>([&] { return load_graph(graph); }, {"model.onnx", "Twist", "custom_ops"}));
  try {
    load_graph(graph);
  } catch (const onnx::UnsupportedOps& error) {
    CHECK(error.ops() == Names{"ImageDecoder", "Relu", "Twist"});
  }
}

TEST_CASE("an unknown op can be supplied") {
  onnx::LoadOptions options;
  options.custom_ops["Twist"] = [](const onnx::Node& node, const Tensors& inputs) {
    return Tensors{inputs[0] * node.attribute<std::int64_t>("turns", 1)};
  };
  const std::string bytes = model_bytes("(float[n] x) => (float[n] y) { y = test.Twist<turns = 3>(x) }");
  CHECK(near(load_bytes(bytes, options)({tensor({1, 2})})[0], {3, 6}));
}

TEST_CASE("a custom op sees its attributes and inputs, and trains") {
  const std::string bytes = model_bytes(R"((float[n] x) => (float[n] y) <float w = {2.0}> {
    h = test.Twist<turns = 300, rate = 0.5, mode = "up", sizes = [1, 2], rates = [0.25], table = float[1] {4.0}>(x, , w)
    y = Relu(h)
  })");
  onnx::LoadOptions options;
  options.custom_ops["Relu"] = [](const onnx::Node&, const Tensors& in) { return Tensors{-in[0]}; };
  options.custom_ops["Twist"] = [](const onnx::Node& node, const Tensors& in) {
    CHECK(node.attribute("turns", 0) == 300);
    CHECK(node.attribute("absent", 7) == 7);
    CHECK(node.attribute("rate", 0.0) == 0.5);
    CHECK(node.attribute<std::string>("mode", "") == "up");
    CHECK(std::string(node.attribute("mode", "")) == "up");
    CHECK(node.attribute<std::vector<int>>("sizes", {}) == std::vector{1, 2});
    CHECK(node.attribute<std::vector<std::int64_t>>("sizes", {}).size() == 2);
    CHECK(node.attribute<std::vector<double>>("rates", {}) == std::vector{0.25});
    CHECK(near(node.attribute("table", Tensor()), {4}));
    CHECK(throws<InvalidArgument>([&] { return node.attribute("rate", 0); }, {"'rate'", "FLOAT", "INT"}));
    CHECK(throws<InvalidArgument>([&] { return node.attribute<std::uint8_t>("turns", 0); },
                                  {"'turns'", "300"}));
    CHECK(!in[1].defined());
    return Tensors{in[0] * in[2]};
  };
  const onnx::Model model = load_bytes(bytes, options);
  GradientTape tape;
  CHECK(near(tape.gradient(model({tensor({3, 4})})[0], model.trainable_variables())[0], {-7}));

  options.custom_ops["Twist"] = [](const onnx::Node&, const Tensors&) { return Tensors{}; };
  CHECK(throws<InvalidArgument>([&] { return load_bytes(bytes, options)({ones({1})}); },
                                {"Twist", "no output 0"}));
  options.custom_ops["Twist"] = nullptr;
  CHECK(throws<InvalidArgument>([&] { return load_bytes(bytes, options); }, {"Twist", "empty"}));
}

TEST_CASE("the manual lists exactly the built-in ops") {
  const auto [folder, manual] = GENERATE(std::pair("src/tape/onnx/import/ops", "docs/onnx-ops.md"),
                                         std::pair("src/tape/onnx/import/graph_ops", "docs/onnx.md"));
  const std::string page = read_file(source_path(manual));
  const std::size_t start = page.find("| Kind | Ops |");
  REQUIRE(start != std::string::npos);
  const std::string table = page.substr(start, page.find("\n\n", start) - start);
  int ops = 0;
  for (const auto& file : std::filesystem::directory_iterator(source_path(folder))) {
    std::istringstream lines(read_file(file));
    const std::string row_start = "      {\"";
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with(row_start)) continue;
      line.erase(0, row_start.size());
      CHECK(mentions(table, {"`" + line.substr(0, line.find('"')) + "`"}));
      ++ops;
    }
  }
  CHECK(std::ranges::count(table, '`') == 2 * ops);
}
