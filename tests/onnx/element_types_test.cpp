// The types that tensors lack: how they load, wrap and round.
#include "op_checks.h"
#include "support/files.h"

namespace {

Tensor stored_tensor(const std::string& text) {
  const ScratchFolder folder;
  write_file(folder / "tensor.pb", tensor_bytes(text));
  return onnx::load_tensor(folder / "tensor.pb");
}

Tensor cast_to(int code, const Tensor& x, const std::string& attributes = "", int opset = newest) {
  return run_node("Cast<to = " + std::to_string(code) + attributes + ">", {x}, opset);
}

}  // namespace

TEST_CASE("ONNX's packed types load from raw and from listed data") {
  CHECK(same(stored_tensor(R"(data_type: 22 dims: 3 raw_data: "\x8f\x07")"), tensor<int>({-1, -8, 7})));
  CHECK(near(stored_tensor("data_type: 21 dims: 3 int32_data: [143, 7]"), {15, 8, 7}));
  CHECK(near(stored_tensor(R"(data_type: 26 dims: 4 raw_data: "\xe4")"), {0, 1, -2, -1}));
  CHECK(near(stored_tensor(R"(data_type: 27 dims: 4 raw_data: "\xc1\x87\xfc")"), {0.125, 7.5, 1, -7.5}));
  CHECK(near(stored_tensor("data_type: 28 dims: 2 int32_data: [1, 63]"), {0.0625, -28}));
  CHECK(
      near(stored_tensor("data_type: 17 dims: 3 int32_data: [126, 127, 129]"), {448, not_a_number, -0x1p-9}));
  CHECK(throws<FileError>([] { return stored_tensor(R"(data_type: 22 dims: 3 raw_data: "\x8f")"); },
                          {"2 bytes"}));
}

TEST_CASE("ONNX's narrow integers wrap as their own types do") {
  CHECK(same(cast_to(3, ints({200, -129, INT64_MIN})), tensor<int>({-56, 127, 0})));
  CHECK(same(cast_to(12, ints({-1})), ints({UINT32_MAX})));
  CHECK(near(cast_to(22, tensor({-8.9, 7.9})), {-8, 7}));
  CHECK(throws<InvalidArgument>([] { return cast_to(22, tensor({8})); }, {"does not fit"}));
  CHECK(throws<InvalidArgument>([] { return cast_to(13, ints({-1})); }, {"uint64"}));

  const auto result = [](const std::string& nodes) {
    return load_graph("(int8[2] x, int64[1] one) => (int8[2] y) {" + nodes + "}",
                      newest)({tensor<int>({-128, 100}), ints({1})})[0];
  };
  CHECK(near(result("y = Mul(x, x)"), {0, 16}));
  CHECK(near(result("y = Abs(x)"), {-128, 100}));
  CHECK(near(result("a, b = Split<num_outputs = 2>(x) y = Add(b, b)"), {-56}));
  CHECK(near(result("none = Slice(x, one, one) y = ReduceMax(none)"), {-128}));
  CHECK(near(result("big = Cast<to = 6>(x) square = Mul(big, big) y = CastLike(square, x)"), {0, 16}));
  // Positions do not have the type of the values.
  CHECK(near(result("value, place = TopK(x, one) y = Add(place, one)"), {2}));
}

TEST_CASE("ONNX's casts to small floats round to even, and saturate if asked") {
  const Tensor x = tensor({17, 19, 464, 465, -infinity, not_a_number, 0x1p-10});
  CHECK(near(cast_to(17, x), {16, 20, 448, 448, -448, not_a_number, 0}, 0));
  CHECK(
      near(cast_to(17, x, ", saturate = 0"), {16, 20, 448, not_a_number, not_a_number, not_a_number, 0}, 0));
  CHECK(near(cast_to(19, tensor({61439, 61440}), ", saturate = 0"), {57344, infinity}));
  CHECK(near(cast_to(18, tensor({infinity})), {240}));
  CHECK(near(cast_to(18, tensor({infinity}), "", 23), {not_a_number}));
  CHECK(near(1 / concat({cast_to(17, tensor({-1e-9})), cast_to(18, tensor({-1e-9}))}, 0),
             {-infinity, infinity}));
  CHECK(near(cast_to(23, tensor({0.25, 0.75, 5, 100})), {0, 1, 4, 6}));
  CHECK(near(cast_to(24, tensor({2, 2.5, 3})), {2, 4, 4}));
  CHECK(near(cast_to(24, tensor({2, 2.5, 3}), R"(, round_mode = "nearest")"), {2, 2, 4}));
  CHECK(near(cast_to(24, tensor({3, 0}), R"(, round_mode = "down", saturate = 0)"), {2, not_a_number}));
  CHECK(throws<FileError>(
      [] { return load_graph("(float x) => (float y) { small = Cast<to = 17>(x) y = Add(small, small) }"); },
      {"Add", "float8e4m3fn"}));
}

TEST_CASE("ONNX's bitwise ops are C++'s, also when compiled") {
  const Tensor numbers = concat({Rng(6).integers({6}, INT64_MIN, INT64_MAX), ints({INT64_MIN, -1})}, 0);
  const Tensor distances = ints({0, 1, 31, 32, 62, 63, 63, 8});
  using Integer = std::int64_t;
  const std::map<std::string, Integer (*)(Integer, Integer)> ops = {
      {"BitwiseAnd", [](Integer a, Integer b) { return a & b; }},
      {"BitwiseOr", [](Integer a, Integer b) { return a | b; }},
      {"BitwiseXor", [](Integer a, Integer b) { return a ^ b; }},
      {R"(BitShift<direction = "LEFT">)", [](Integer a, Integer b) { return a << b; }},
      {R"(BitShift<direction = "RIGHT">)", [](Integer a, Integer b) { return a >> b; }}};
  for (const auto& [op, function] : ops) {
    const Tensors inputs = {numbers, op.starts_with("BitShift") ? distances : flip(numbers, 0)};
    auto answers = numbers.to_vector<Integer>();
    for (std::size_t i = 0; i < answers.size(); ++i)
      answers[i] = function(answers[i], inputs[1][i].item<Integer>());
    const onnx::Model model = one_node(op, inputs, newest);
    CHECK(compile(MultiFunction(model))(inputs)[0].to_vector<Integer>() == answers);
  }
  CHECK(near(run_node(R"(BitShift<direction = "RIGHT">)", {ints({-5, 5}), ints({64, -1})}, newest), {-1, 0}));
  CHECK(rejects("BitwiseAnd", {ones({}), ones({})}, {"integers"}));
  CHECK(refuses_to_load("BitShift", 2, {"'direction'"}));
}
