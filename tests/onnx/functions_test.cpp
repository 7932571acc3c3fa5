// The functions that a model defines for itself.
#include <fmt/format.h>

#include "model_text.h"
#include "support/checks.h"

namespace {

std::string defining(const std::string& function, const std::string& more = "", int opset = 21) {
  return proto_field(25, function_bytes(function, opset) + more);
}
std::string with_default(const std::string& attribute) { return proto_field(11, attribute_bytes(attribute)); }

onnx::Model calling(const std::string& nodes, const std::string& functions,
                    const onnx::LoadOptions& options = {}) {
  return load_bytes(model_bytes("(x) => (y) {" + nodes + "}") + functions, options);
}

// F0 has the first body. Each of the others has the second, in which {0} is the one before it.
std::string function_ladder(int count, const char* first, const char* others) {
  std::string functions;
  for (int i = 0; i < count; ++i) {
    const std::string body =
        fmt::format(fmt::runtime(i == 0 ? first : others), fmt::format("test.F{}", i - 1));
    functions += defining(fmt::format("F{} <g> (a) => (b) {{ {} }}", i, body));
  }
  return functions;
}

std::string function_ladder(int count, bool doubles) {
  return function_ladder(count, "b = Neg(a)", doubles ? "t = {0}(a) b = {0}(t)" : "b = {0}(a)");
}

}  // namespace

TEST_CASE("functions nest, and take attributes from their callers or their defaults") {
  const std::string functions =
      defining(
          "Outer <rate> (x) => (y) { t = test.Leak<slope: float = @rate>(x) y = test.Bare<slope: float = "
          "@rate>(t) }") +
      defining("Leak (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }", with_default("slope = 0.25")) +
      defining("Bare <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }");
  const Tensor x = tensor({-400, 1});
  const onnx::Model twice = calling("t = test.Outer<rate = 0.5>(x) y = test.Leak<slope = 0.1>(t)", functions);
  CHECK(near(twice({x})[0], {-10, 1}));
  CHECK(near(slope([&](const Tensor& v) { return twice({v})[0]; }, x), {0.025, 1}));
  CHECK(near(calling("y = test.Outer(x)", functions)({x})[0], {-400 * 0.25 * 0.01, 1}));
}

TEST_CASE("a call may leave out inputs and outputs, and a function may give back its input") {
  const std::string functions = defining("F (a, low, high) => (b, a, b) { b = Clip(a, low, high) }");
  const std::string two = "two = Constant<value_float = 2.0>() ";
  const Tensor x = tensor({1, 3});
  CHECK(near(calling(two + "y = test.F(x, , two)", functions)({x})[0], {1, 2}));
  CHECK(near(calling(two + "b, a, c = test.F(x, two) y = Sum(a, b, c)", functions)({x})[0], {5, 9}));
  CHECK(
      throws<FileError>([&] { return calling("y = test.F(x, x, x, x)", functions); }, {"4 inputs", "has 3"}));
  CHECK(throws<FileError>([&] { return calling("y = test.F()", functions); },
                          {"Clip", "function 'F'", "input 0"}));
}

TEST_CASE("a function has its own opset, and may have overloads") {
  const std::string old = defining("F (a) => (b) { b = ReduceSum<axes = [0]>(a) }", "", 11);
  CHECK(near(calling("y = test.F(x)", old)({tensor({1, 2})})[0], {3}));
  const std::string overload = defining("F (a) => (b) { b = Neg(a) }", proto_field(13, "negative"));
  const auto call = [](const std::string& name) {
    return proto_field(7, proto_field(1, node_bytes("t = test.F(x)") + proto_field(8, name)));
  };
  CHECK(near(calling("y = test.F(t)", old + overload + call("negative"))({tensor({1, 2})})[0], {-3}));
  CHECK(throws<onnx::UnsupportedOps>([&] { return calling("y = test.F(t)", old + call("other")); }, {"'F'"}));
  CHECK(throws<FileError>([&] { return calling("y = test.F(x)", old + old); }, {"'F'", "twice"}));
}

TEST_CASE("a function's subgraphs see its attributes, and one that is handed in sees the caller's values") {
  const std::string functions = defining(R"(Choose <given, amount> (c, x) => (y) {
    y = If(c) <then_branch: graph = @given, else_branch = e () => (r) <float w = {1.0}> {
      k = Constant<value: tensor = @amount>()
      r = Sum(x, k, w)
    }>
  })");
  const onnx::Model model = calling(R"(
    yes = Constant<value = bool {1}>()
    no = Not(yes)
    other = Neg(x)
    t = test.Choose<given = g () => (r) { r = Mul(x, x) }, amount = float {0.0}>(yes, other)
    y = test.Choose<given = g () => (x) {}, amount = float {10.0}>(no, t))",
                                    functions);
  CHECK(near(model({tensor(3)})[0], {20}));
  CHECK(model.variables().size() == 1);
}

TEST_CASE("unknown ops are found in the functions that are called, and a custom op replaces a function") {
  const std::string functions =
      defining("Outer (a) => (b) { t = test.Twist(a) b = test.Inner<turns = 2>(t) }") +
      defining("Inner (a) => (b) { b = test.Bend(a) }") + defining("Unused (a) => (b) { b = test.Fold(a) }");
  CHECK(throws<onnx::UnsupportedOps>([&] { return calling("y = test.Outer(x)", functions); },
                                     {": 'Bend' (of 'test'), 'Twist' (of 'test')."}));
  onnx::LoadOptions options;
  options.custom_ops["Twist"] = options.custom_ops["Inner"] = [](const onnx::Node& node, const Tensors& in) {
    return Tensors{in[0] * node.attribute("turns", 5)};
  };
  CHECK(near(calling("y = test.Outer(x)", functions, options)({tensor(1)})[0], {10}));
}

TEST_CASE("functions that are not whole are refused") {
  const auto refuses = [](const std::string& functions, const std::vector<std::string>& words) {
    return throws<FileError>([&] { return calling("y = test.F(x)", functions); }, words);
  };
  CHECK(refuses(defining("F (a) => (b) { b = Add(a, x) }"), {"function 'F'", "'x'", "nothing defines"}));
  CHECK(refuses(defining("F (a) => (b) { c = Neg(a) }"), {"output 'b'"}));
  CHECK(refuses(defining("F (a) => (a) { a = Neg(a) }"), {"'a'", "twice"}));
  CHECK(refuses(defining("F (a) => (a) {}", proto_field(11, "\xff")), {"default", "damaged"}));
  CHECK(refuses(defining("F (a) => (a) {}", with_default("g = g () => (w) <float w = {1.0}> {}")),
                {"'w'", "default"}));
  CHECK(throws<FileError>([] { return calling("y = Elu<alpha: float = @a>(x)", ""); }, {"outside any"}));
}

TEST_CASE("functions that recur, nest too deep or grow too large are refused") {
  const auto refuses = [](const std::string& call, const std::string& functions, const std::string& word) {
    return throws<FileError>([&] { return calling("y = test." + call + "(x)", functions); }, {word});
  };
  CHECK(refuses("F", defining("F (a) => (b) { b = test.G(a) }") + defining("G (a) => (b) { b = test.F(a) }"),
                "calls itself"));
  CHECK(near(calling("y = test.F99(x)", function_ladder(100, false))({tensor(1)})[0], {-1}));
  CHECK(refuses("F100", function_ladder(101, false), "limit of 100"));
  CHECK(near(calling("y = test.F5(x)", function_ladder(6, true))({tensor(1)})[0], {1}));
  CHECK(refuses("F80", function_ladder(81, true), "limit of 1000000 nodes"));
  const std::string again = "If(a) <then_branch: graph = @g, else_branch: graph = @g>";
  CHECK(refuses(
      "F",
      defining("F (a) => (b) { b = " + again + "}", with_default("g = g () => (r) { r = " + again + "}")),
      "limit of 32"));
  const std::string handing_on = "b = {0}<g = g () => (r) {{ r = " + again + " }}>(a)";
  CHECK(refuses("F20<g = g () => (x) {}>", function_ladder(21, ("b = " + again).c_str(), handing_on.c_str()),
                "1000000 nodes"));
}
