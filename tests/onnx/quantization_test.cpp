#include "op_checks.h"

namespace {

Tensor unsigned_bytes(const detail::Nested& values) { return tensor<std::uint8_t>(values); }

}  // namespace

TEST_CASE("ONNX quantises by tensor, by axis and by block") {
  CHECK(same(run_node("QuantizeLinear", {tensor({-9, 1, 3, 1e30}), tensor(2), unsigned_bytes(1)}),
             unsigned_bytes({0, 1, 3, 255})));
  CHECK(near(run_node("QuantizeLinear<axis = 0, output_dtype = 22>", {full({2, 1}, -12), tensor({1, 2})}),
             {-8, -6}));
  CHECK(near(run_node("QuantizeLinear<output_dtype = 17>", {tensor({34, 1e9}), tensor(2)}), {16, 448}));
  CHECK(near(run_node("DequantizeLinear<block_size = 2>",
                      {unsigned_bytes({{1, 2, 3}}), tensor({{10, 100}}), unsigned_bytes({{2, 0}})}),
             {-10, 0, 300}));
  const onnx::Model round_trip =
      load_graph(R"((float[2] x) => (float[2] y) <float scale = {0.5}, int8 zero = {100}> {
    small = QuantizeLinear(x, scale, zero)
    moved = Transpose(small)
    y = DequantizeLinear(moved, scale, zero)
  })");
  CHECK(near(round_trip({tensor({-3.1, 50})})[0], {-3, 13.5}));
  CHECK(round_trip.trainable_variables().empty());
  const auto scaled = [](const Tensor& scale) {
    return run_node("DequantizeLinear", {unsigned_bytes({{1, 2}, {3, 4}}), scale});
  };
  CHECK(near(slope(scaled, ones({2})), {4, 6}));
}

TEST_CASE("ONNX's dynamic quantisation includes 0, and takes an input of zeros") {
  const Tensors shifted = run_node("DynamicQuantizeLinear", {tensor({-10, -510})}, newest, 3);
  CHECK(near(shifted[0], {250, 0}));
  CHECK(near(shifted[1], {2}));
  CHECK(same(shifted[2], unsigned_bytes(255)));
  const Tensors zero = run_node("DynamicQuantizeLinear", {zeros({1})}, newest, 3);
  CHECK(near(zero[0], {0}));
  CHECK(near(zero[1], {1}));
}

TEST_CASE("ONNX's integer products are exact where float32 is not") {
  constexpr int terms = 3001;
  const auto bright = [](const Shape& shape) { return full(shape, 255, DType::uint8); };
  const PrecisionScope coarse(Precision::bfloat16);
  CHECK(same(run_node("MatMulInteger", {bright({terms}), bright({terms})}), tensor<int>(terms * 255 * 255)));
  CHECK(same(run_node("ConvInteger", {bright({1, terms, 1}), bright({1, terms, 1})}),
             tensor<int>({{{terms * 255 * 255}}})));

  // Stored weights decide by their size how the sum is made.
  for (const int weight : {3, -127}) {
    std::string start = "(uint8[1, m, n] x) => (int32 y) <int8[1, 3001, 1] w = {";
    for (int i = 0; i < terms; ++i) start += std::to_string(weight) + (i + 1 < terms ? ", " : "}> { y = ");
    for (const std::string op : {"MatMulInteger", "ConvInteger"}) {
      const onnx::Model model = load_graph(start + op + "(x, w) }");
      const Tensor x = bright(op == "ConvInteger" ? Shape{1, terms, 1} : Shape{1, 1, terms});
      CHECK(same(compile(MultiFunction(model))(Tensors{x})[0], tensor<int>({{{terms * 255 * weight}}})));
    }
  }
}

TEST_CASE("ONNX's integer products take zero points by row, column and filter") {
  const Tensor square = unsigned_bytes({{1, 2}, {3, 4}});
  const Tensor steps = unsigned_bytes({1, 2}), zero = unsigned_bytes(0);
  CHECK(near(run_node("MatMulInteger", {square, square, steps, steps}), {2, 2, 4, 4}));
  CHECK(near(run_node("QLinearMatMul",
                      {square, tensor({1, 2}), steps, square, tensor({1, 100}), steps, tensor(2), zero}),
             {1, 100, 4, 255}));
  // The padding is the zero point, so it adds nothing.
  const Tensor x = unsigned_bytes({{{5}}}), filters = reshape(square, {2, 1, 2});
  CHECK(near(run_node("ConvInteger<pads = [1, 0]>", {x, filters, unsigned_bytes(3), steps}), {2, 4}));
  CHECK(near(run_node("QLinearConv<pads = [1, 0]>", {x, tensor(1), zero, filters, tensor({1, 2}), steps,
                                                     tensor(1), zero, tensor<int>({1, -1})}),
             {6, 18}));
}

TEST_CASE("ONNX's quantisation ops refuse what does not fit") {
  CHECK(refuses_to_load("QuantizeLinear<block_size = -1>", 2, {"'block_size'"}));
  CHECK(refuses_to_load("QuantizeLinear<output_dtype = 1>", 2, {"no quantised type"}));
  CHECK(refuses_to_load("QuantizeLinear<output_dtype = 3>", 3, {"zero point"}));
  CHECK(throws<FileError>([] { return load_graph("(int16[1] x) => (int32 y) { y = MatMulInteger(x, x) }"); },
                          {"int16"}));
  const Tensor x = ones({2, 3}), q = ones({2, 2}, DType::uint8);
  CHECK(rejects("QuantizeLinear", {x, ones({2})}, {"[3]", "[2]"}));
  CHECK(rejects("QuantizeLinear<block_size = 2>", {x, ones({2, 1})}, {"[2, 2]"}));
  CHECK(rejects("QuantizeLinear", {x, ones({}), ints(0)}, {"zero point"}));
  CHECK(rejects("MatMulInteger", {x, q}, {"int8 or uint8"}));
  CHECK(rejects("MatMulInteger", {q, ones({3, 2}, DType::uint8)}, {"do not fit"}));
  CHECK(rejects("MatMulInteger", {q, q, q}, {"zero point"}));
}
