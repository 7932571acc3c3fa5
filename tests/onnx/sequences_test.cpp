// Sequences and optionals, as values inside a graph.
#include <fmt/format.h>

#include "model_text.h"
#include "support/checks.h"

namespace {

Tensor run_on_list(const std::string& nodes, const Tensor& k, const Tensor& x = tensor({1, 2, 3, 4, 5})) {
  return load_graph("(x, k) => (y) {" + nodes + "}")({x, k})[0];
}

}  // namespace

TEST_CASE("SplitToSequence takes a size, sizes or neither") {
  const std::string last = "end = Constant<value_int = -1>() y = SequenceAt(s, end)";
  CHECK(near(run_on_list("s = SplitToSequence(x, k)" + last, ints(3)), {4, 5}));
  CHECK(near(run_on_list("s = SplitToSequence<keepdims = 0>(x, k)" + last, ints({1, 0, 4})), {2, 3, 4, 5}));
  const Tensor matrix = tensor({{1, 2}, {3, 4}});
  CHECK(same(run_on_list("s = SplitToSequence<axis = -1>(x)" + last, ints(0), matrix), tensor({{2}, {4}})));
  CHECK(same(run_on_list("s = SplitToSequence<axis = 1, keepdims = 0>(x)" + last, ints(0), matrix),
             tensor({2, 4})));
  CHECK(same(run_on_list("s = SplitToSequence(x, k) y = SequenceLength(s)", ints(2), zeros({0})), ints(0)));
  for (const Tensor& sizes : {ints(0), ints({1, 1}), ints({-1, 2}), tensor(2)})
    CHECK(throws<InvalidArgument>([&] { return run_on_list("s = SplitToSequence(x, k)" + last, sizes); },
                                  {"SplitToSequence"}));
}

TEST_CASE("inserting and erasing leave the first sequence as it was") {
  const auto edited = [](const std::string& edit, int position, const Tensor& x = tensor({1, 2})) {
    return run_on_list("s = SplitToSequence(x) m = Neg(x) t = " + edit +
                           " a = ConcatFromSequence<axis = 0>(t) b = ConcatFromSequence<axis = 0>(s) y = "
                           "Concat<axis = 0>(a, b)",
                       ints(position), x);
  };
  CHECK(near(edited("SequenceInsert(s, m)", 0), {1, 2, -1, -2, 1, 2}));
  CHECK(near(edited("SequenceInsert(s, m, k)", 2), {1, 2, -1, -2, 1, 2}));
  CHECK(near(edited("SequenceInsert(s, m, k)", -1), {1, -1, -2, 2, 1, 2}));
  CHECK(near(edited("SequenceErase(s)", 0), {1, 1, 2}));
  CHECK(near(edited("SequenceErase(s, k)", -2), {2, 1, 2}));
  CHECK(near(edited("Identity(s)", 0), {1, 2, 1, 2}));
  CHECK(
      near(slope([&](const Tensor& x) { return edited("SequenceErase(s)", 0, x); }, tensor({1, 2})), {2, 1}));
  CHECK(
      throws<IndexError>([&] { return edited("SequenceErase(s, k)", 2); }, {"position 2", "sequence of 2"}));
  CHECK(throws<IndexError>([&] { return edited("SequenceInsert(s, m, k)", -3); }, {"position -3"}));
  CHECK(throws<InvalidArgument>([&] { return edited("SequenceInsert(s, k)", 0); }, {"float32", "int64"}));
}

TEST_CASE("a loop builds a sequence, and SequenceMap runs on its items") {
  const onnx::Model model = load_graph(R"((int64 n, float[2] x) => (float[2, n] y) <float w = {3.0}> {
    none = SequenceEmpty()
    built = Loop(n, , none) <body = b (i, c, s) => (c, longer) {
      by = Cast<to = 1>(i)
      item = Mul(x, by)
      longer = SequenceInsert(s, item)
    }>
    mapped = SequenceMap(built, x, built) <body = b (a, whole, b) => (r) { t = Mul(a, w) r = Sum(t, whole, b) }>
    y = ConcatFromSequence<axis = -1, new_axis = 1>(mapped)
  })");
  GradientTape tape;
  const Tensor y = model({ints(3), tensor({1, 2})})[0];
  CHECK(same(y, tensor({{1, 5, 9}, {2, 10, 18}})));
  CHECK(near(tape.gradient(sum(y), model.trainable_variables().at(0)), {9}));
  CHECK(
      throws<InvalidArgument>([&] { return model({ints(0), ones({2})}); }, {"ConcatFromSequence", "empty"}));
  CHECK(throws<InvalidArgument>(
      [] {
        return run_on_list(
            "s = SplitToSequence(x) t = SequenceConstruct(x) y = SequenceMap(s, t) <body = b (a, b) => (a) "
            "{}>",
            ints(0));
      },
      {"lengths 5 and 1"}));
}

TEST_CASE("an optional holds a tensor, a sequence or nothing") {
  const std::string empty = proto_field(
      7,
      proto_field(1, node_bytes("none = Optional()") + proto_field(5, proto_field(1, "type") + "\xa0\1\15")));
  const auto run = [&](const std::string& nodes) {
    return load_bytes(model_bytes("(x) => (y) {" + nodes + "}") + empty)({tensor({1, 2})})[0];
  };
  CHECK(near(run("o = Optional(x) y = OptionalGetElement(o)"), {1, 2}));
  CHECK(
      near(run("s = SequenceConstruct(x, x) o = Optional(s) t = OptionalGetElement(o) y = SequenceLength(t)"),
           {2}));
  CHECK(same(run("o = Optional(x) y = OptionalHasElement(o)"), tensor<bool>(true)));
  CHECK(same(run("o = Identity(none) y = OptionalHasElement(o)"), tensor<bool>(false)));
  CHECK(same(run("y = OptionalHasElement()"), tensor<bool>(false)));
  CHECK(throws<InvalidArgument>([&] { return run("y = OptionalGetElement(none)"); }, {"empty"}));
  CHECK(throws<InvalidArgument>([&] { return run("y = Clip(x, none)"); },
                                {"Clip", "input 1", "empty optional"}));
  CHECK(throws<FileError>([&] { return run("y = Optional()"); }, {"'type'"}));
}

TEST_CASE("a sequence is not a tensor, and cannot enter or leave a model") {
  const auto run = [](const char* nodes) { return [=] { return run_on_list(nodes, ints(0)); }; };
  CHECK(throws<InvalidArgument>(run("s = SequenceConstruct(x) y = Neg(s)"), {"Neg", "is a sequence"}));
  CHECK(throws<InvalidArgument>(run("y = SequenceAt(x, k)"), {"must be a sequence"}));
  CHECK(throws<InvalidArgument>(run("y = SequenceConstruct(x)"), {"output 0", "is a sequence"}));
  CHECK(throws<FileError>(run("y = SequenceAt(x)"), {"input 1"}));
  for (const std::string role : {"input", "output"}) {
    for (const std::string kind : {"sequence", "optional"}) {
      const std::string patch =
          fmt::format("graph {{ {} {{ name: 's' type {{ {}_type {{}} }} }} }}", role, kind);
      CHECK(throws<FileError>([&] { return load_bytes(model_bytes("(x) => (x) {}", 21, patch)); },
                              {role + " 's'", kind}));
    }
  }
}
