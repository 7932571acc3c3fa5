// If, Loop and Scan.
#include <tape/compile.h>

#include "model_text.h"
#include "support/checks.h"

namespace {

Tensor truth(bool value) { return tensor<bool>(value); }

const char* const branching_graph = R"((float[n] x, bool c) => (float[n] y) {
  y = If(c) <then_branch = a () => (float[n] t) <float w = {2.0}> { t = Mul(late, w) },
             else_branch = b () => (float[n] t) <float w = {5.0}> { t = Add(x, w) }>
  late = Mul(x, x)
})";

// Multiplies by w while the product stays below a limit.
const char* const growing_graph =
    R"((float x, int64 most, bool start, float limit) => (float y, float[k] all, int64[k] at)
  <float w = {2.0}> {
    y, all, at = Loop(most, start, x) <body = b (int64 i, bool c, float v) => (bool more, float next, float v, int64 i) {
      next = Mul(v, w)
      more = Less(next, limit)
    }>
  })";

std::string nested_ifs(int depth) {
  std::string nodes = "y = Neg(x)";
  for (int level = 0; level < depth; ++level)
    nodes =
        nodes.insert(0, "y = If(c) <else_branch = e () => (float x) {}, then_branch = t () => (float y) {") +
        "}>";
  return "(float x, bool c) => (float y) {" + nodes + "}";
}

Verdict refuses_control(const std::string& nodes, const std::vector<std::string>& words, int opset = 21) {
  return throws<FileError>(
      [&] { return load_graph("(float[n] x, bool c) => (float[n] y) {" + nodes + "}", opset); }, words);
}

onnx::Model running_sums(const std::string& attributes) {
  return load_graph(
      "(float[a] start, float[b, c] x, float[d, e] z) => (float[a] y, float[f, g] all) {"
      "y, all = Scan(start, x, z) <num_scan_inputs = 2" +
      attributes + R"(,
      body = b (float[2] s, float[2] u, float[2] v) => (float[2] next, float[2] next) { p = Mul(u, v) next = Add(s, p) }>})");
}

}  // namespace

TEST_CASE("If runs one branch, which sees the values around it and has variables of its own") {
  const onnx::Model model = load_graph(branching_graph);
  const Tensor x = tensor({1, 3});
  CHECK(near(model({x, truth(true)})[0], {2, 18}));
  CHECK(near(model({x, truth(false)})[0], {6, 8}));
  CHECK(near(slope([&](const Tensor& v) { return model({v, truth(true)})[0]; }, x), {4, 12}));
  CHECK(near(slope([&](const Tensor& v) { return model({v, truth(false)})[0]; }, x), {1, 1}));

  optim::Sgd sgd(model.trainable_variables(), {.learning_rate = 1});
  sgd.minimize([&] { return sum(model({x, truth(true)})[0]); });
  CHECK(near(stack({model.state().at("w"), model.state().at("w_1")}), {5, -8}));
  CHECK(throws<InvalidArgument>([&] { return load_graph("(x, c" + nested_ifs(1).substr(16))({x, x}); },
                                {"If", "one boolean"}));
}

TEST_CASE("Loop stops at its count or its condition, and is differentiable twice") {
  const onnx::Model model = load_graph(growing_graph);
  const auto grow = [&](const Tensor& x, int most, bool start, double limit) {
    return model({x, ints(most), truth(start), tensor(limit)});
  };
  const Tensors counted = grow(tensor(1), 3, true, 100);
  CHECK(near(counted[0], {8}));
  CHECK(near(counted[1], {1, 2, 4}));
  CHECK(same(counted[2], ints({0, 1, 2})));
  CHECK(near(grow(tensor(1), 100, true, 10)[1], {1, 2, 4, 8}));
  for (const Tensors& none : {grow(tensor(7), -1, true, 100), grow(tensor(7), 3, false, 100)}) {
    CHECK(near(none[0], {7}));
    CHECK(same(none[2], zeros({0}, DType::int64)));
  }

  const Variable w = model.trainable_variables().at(0);
  GradientTape outer, inner;
  const Tensor first = inner.gradient(grow(tensor(5), 3, true, 100)[0], w);
  CHECK(near(first, {60}));
  CHECK(near(outer.gradient(first, w), {60}));
}

TEST_CASE("a loop's inputs may be left out, and inner bodies read every scope around them") {
  const onnx::Model model = load_graph(R"((float x, int64 n) => (float y) <int64[1] two = {2}> {
    step = Neg(x)
    y = Loop(n, , x) <body = b (int64 i, bool c, float v) => (bool c, float w) {
      w = Loop(_, _, v) <body = b (int64[1] j, bool[1] d, float u) => (bool[1] more, float t) {
        more = Less(j, two)
        by = Cast<to = 1>(i)
        scaled = Mul(step, by)
        t = Add(u, scaled)
      }>
    }>
  })");
  CHECK(near(model({tensor(2), ints(3)})[0], {2 - 3 * 2 * (0 + 1 + 2)}));
}

TEST_CASE("a loop holds no value of an earlier iteration, and stops at a limit") {
  const std::string bytes = model_bytes(R"((float[n] x, int64 count) => (float[n] y) {
    y = Loop(count, , x) <body = b (int64 i, bool c, float[n] v) => (bool c, float[n] w) { w = Neg(v) }>
  })");
  const onnx::Model model = load_bytes(bytes, {.max_loop_iterations = 100});
  const Tensor x = arange(0, 1000, 1, DType::float32);
  for (int call = 0; call < 2; ++call)
    CHECK(extra_bytes([&] { CHECK(same(model({x, ints(100)})[0], x)); }) <= 3 * 4000);
  CHECK(throws<InvalidArgument>([&] { return model({x, ints(INT64_MAX)}); },
                                {"limit of 100", "max_loop_iterations"}));
  CHECK(
      throws<InvalidArgument>([&] { return load_bytes(bytes, {.max_loop_iterations = -1}); }, {"negative"}));
}

TEST_CASE("Scan follows its axes and directions") {
  const Tensor start = tensor({0, 10}), x = tensor({{1, 2}, {3, 4}, {5, 6}}),
               z = tensor({{1, 1}, {0, 0}, {2, 2}});
  CHECK(near(running_sums("")({start, x, z})[1], {1, 12, 1, 12, 11, 24}));
  const onnx::Model turned = running_sums(
      ", scan_input_axes = [-1, 0], scan_input_directions = [1, 0], scan_output_axes = [-1], "
      "scan_output_directions = [1]");
  const Tensors results = turned({start, transpose(x), z});
  CHECK(near(results[0], {7, 20}));
  CHECK(same(results[1], tensor({{7, 5, 5}, {20, 16, 16}})));
  CHECK(near(slope([&](const Tensor& v) { return turned({start, transpose(v), z})[1]; }, x),
             {2, 2, 0, 0, 3, 3}));
  CHECK(turned({start, zeros({2, 0}), zeros({0, 2})})[1].shape() == Shape{2, 0});
  CHECK(throws<InvalidArgument>([&] { return turned({start, x, z}); }, {"Scan", "lengths 2 and 3"}));
  CHECK(throws<FileError>([] { return running_sums(", scan_input_axes = [0]"); },
                          {"'scan_input_axes'", "needs 2"}));
  CHECK(throws<FileError>([] { return running_sums(", scan_output_directions = [2]"); }, {"0 or 1"}));
}

TEST_CASE("Scan of opset 8 has a batch of sequences, each with its length") {
  const onnx::Model model =
      load_graph(R"((int64[b] lengths, float[b] start, float[b, t] x) => (float[b] y, float[b, t] all) {
    y, all = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
                                      body = b (float s, float u) => (float next, float next) { next = Add(s, u) }>
  })",
                 8);
  const Tensor start = tensor({0, 10}), x = tensor({{1, 2, 3}, {4, 5, 6}});
  const Tensors results = model({ints({3, 2}), start, x});
  CHECK(near(results[0], {6, 19}));
  CHECK(near(results[1], {3, 5, 6, 15, 19, 0}));
  CHECK(throws<InvalidArgument>([&] { return model({ints({3, 4}), start, x}); }, {"length is 4"}));
  CHECK(throws<InvalidArgument>([&] { return model({ints({3}), start, x}); }, {"1 sequences"}));
}

TEST_CASE("branches and loops compile when they follow from shapes") {
  const onnx::Model model = load_graph(R"((float[n] x) => (float[n] y) <float w = {2.0}, int64 two = {2}> {
    count = Size(x)
    y = Loop(count, , x) <body = b (int64 i, bool c, float[n] v) => (bool c, float[n] next) {
      early = Less(i, two)
      next = If(early) <then_branch = t () => (float[n] r) { r = Mul(v, w) }, else_branch = e () => (float[n] r) { r = Neg(v) }>
    }>
  })");
  const auto compiled = compile([&](const Tensor& x) { return model({x})[0]; });
  CHECK(near(compiled(ones({1})), {2}));
  CHECK(near(compiled(ones({3})), {-4, -4, -4}));
  model.variables()[0].assign(tensor(3));
  CHECK(near(compiled(ones({3})), {-9, -9, -9}));
  CHECK(compiled.stats().traces == 2);
}

TEST_CASE("a branch or count that follows from elements is refused under compile") {
  const auto compiled = [](const char* graph) {
    return compile([model = load_graph(graph)](const Tensors& in) { return model(in); });
  };
  CHECK(throws<TraceError>([&] { return compiled(branching_graph)(Tensors{ones({1}), truth(true)}); },
                           {"'If'", "condition", "compile"}));
  CHECK(throws<TraceError>(
      [&] { return compiled(growing_graph)(Tensors{tensor(1), ints(1), truth(true), tensor(1)}); },
      {"'Loop'", "trip count"}));
}

TEST_CASE("subgraphs nest up to a limit") {
  CHECK(near(load_graph(nested_ifs(32))({tensor(2), truth(true)})[0], {-2}));
  CHECK(throws<FileError>([] { return load_graph(nested_ifs(33)); }, {"nested deeper", "32"}));
  std::string graph;
  for (int level = 0; level < 3000; ++level) graph = proto_field(1, proto_field(5, proto_field(6, graph)));
  CHECK(throws<FileError>([&] { return load_bytes(model_bytes(nested_ifs(0)) + proto_field(7, graph)); },
                          {"nested deeper"}));
  // A sequence of sequences of sequences, which protobuf itself refuses.
  std::string type;
  for (int level = 0; level < 3000; ++level) type = proto_field(4, proto_field(1, type));
  const std::string input = proto_field(7, proto_field(11, proto_field(2, type)));
  CHECK(throws<FileError>([&] { return load_bytes(model_bytes(nested_ifs(0)) + input); }, {"damaged"}));
}

TEST_CASE("subgraphs that do not fit their nodes are refused") {
  const std::string same = "g () => (float[n] x) {}";
  const auto branch = [&](const std::string& graph) {
    return "y = If(c) <else_branch = " + same + ", then_branch = " + graph + ">";
  };
  CHECK(refuses_control("y = If(c) <then_branch = " + same + ">", {"'else_branch'"}));
  CHECK(refuses_control(branch("1"), {"'then_branch'", "INT", "GRAPH"}));
  CHECK(refuses_control(branch(same + ", other = " + same), {"'other'"}));
  CHECK(refuses_control(branch("g () => (float[n] x, float[n] x) {}"), {"'then_branch'", "2 outputs"}));
  CHECK(refuses_control(branch("g () => (float[n] t) { t = Neg(ghost) }"), {"'then_branch'", "'ghost'"}));
  CHECK(refuses_control(branch("g () => (float[n] t) { t = Neg(y) }"), {"cycle"}));
  CHECK(refuses_control(branch("g () => (float[n] t) { t = Neg<odd = 1>(x) }"), {"'odd'"}));
  CHECK(refuses_control(branch("g () => (float[n] t) { t = Neg(x) }") + " z = Neg(t)",
                        {"'t'", "nothing defines"}));
  CHECK(refuses_control("y = Loop(_, c, x) <body = " + same + ">", {"'body'", "needs 3 and 2"}));
  CHECK(refuses_control("y = Loop(_, c, x, x) <body = " + same + ">", {"carries 2"}));
  CHECK(refuses_control("y = Scan(x) <num_scan_inputs = 2, body = " + same + ">", {"'num_scan_inputs'"}));
  CHECK(refuses_control("y = Scan(x) <num_scan_inputs = 1, body = " + same + ">", {"opset 8"}, 7));
  CHECK(throws<onnx::UnsupportedOps>(
      [&] {
        return load_graph("(float[n] x, bool c) => (float[n] y) {" +
                          branch("g () => (float[n] t) { t = test.Twist(x) }") + "}");
      },
      {"'Twist'"}));
}

TEST_CASE("what an initialiser is for, and its narrow type, are followed through subgraphs") {
  const onnx::Model model = load_graph(R"((int64 n, float x) => (float y, int8 total)
    <float first = {1.0}, float late = {1.0}, float power = {2.0}, float limit = {9.0}, int8 big = {100}> {
      y, lagging, exponent, total = Loop(n, , first, late, power, big)
        <body = b (i, c, a, b, p, k) => (more, raised, b, p, doubled) {
          scaled = Mul(b, x)
          raised = Pow(scaled, p)
          more = Less(a, limit)
          doubled = Add(k, k)
        }>
    })");
  REQUIRE(model.trainable_variables().size() == 2);
  CHECK(model.trainable_variables()[1].name() == "late");
  CHECK(near(model({ints(1), tensor(3)})[1], {-56}));
}
