// The ops of language models.
#include "op_checks.h"

TEST_CASE("ONNX's Attention shows each query the keys that it may see") {
  // With equal scores and these values, a result lists the keys that were seen.
  const auto seen = [](const std::string& attributes, int keys, const Tensors& more, int opset = newest) {
    Tensors inputs = {zeros({1, 1, 2, 1}), zeros({1, 1, keys, 1}),
                      reshape(slice(eye(4), 0, 4 - keys, 4), {1, 1, keys, 4})};
    inputs.insert(inputs.end(), more.begin(), more.end());
    const Tensor fused = run_node("Attention" + attributes, inputs, opset);
    CHECK(same(run_node("Attention" + attributes, inputs, opset, 4)[0], fused, 1e-6));
    return ceil(fused);
  };
  const std::string causal = "<is_causal = 1>";
  CHECK(near(seen(causal, 4, {}), {1, 0, 0, 0, 1, 1, 0, 0}));
  CHECK(near(seen(causal, 2, {{}, zeros({1, 1, 2, 1}), reshape(slice(eye(4), 0, 0, 2), {1, 1, 2, 4})}),
             {1, 1, 1, 0, 1, 1, 1, 1}));
  CHECK(near(seen(causal, 4, {{}, {}, {}, ints({1})}), {0, 0, 0, 0, 1, 0, 0, 0}));
  CHECK(near(seen("<left_window_size = 0, right_window_size = 1>", 4, {}), {1, 1, 0, 0, 0, 1, 1, 0}));
  CHECK(near(seen("", 4, {tensor({-infinity, 0, 0})}), {0, 1, 1, 0, 0, 1, 1, 0}));
  const Tensor first_query = tensor<bool>({{true}, {false}});
  CHECK(near(seen("", 4, {first_query}, 23), {1, 1, 1, 1, 0, 0, 0, 0}));
  CHECK(near(seen("", 4, {first_query}, 24), {1, 0, 0, 0, 0, 0, 0, 0}));
}

TEST_CASE("ONNX's Attention gives its scores at each stage") {
  const Tensors inputs = {ones({1, 1, 1, 1}), ramp({1, 1, 2, 1}), ones({1, 1, 2, 1}), tensor({1, -infinity})};
  const std::vector<Values> stages = {{1, 2}, {0.7615942, 0.9640276}, {1.7615942, -infinity}, {1, 0}};
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    const std::string op = "Attention<softcap = 1.0, qk_matmul_output_mode = " + std::to_string(stage) + ">";
    CHECK(near(run_node(op, inputs, newest, 4)[3], stages[stage]));
  }
}

TEST_CASE("ONNX's causal Attention takes memory that is linear in the length") {
  const Tensor x = ones({1, 1, 4096, 2});
  const ThreadCount one(1);
  CHECK(extra_bytes([&] { run_node("Attention<is_causal = 1>", {x, x, x}, newest); }) < 4096 * 4096 / 4);
}

TEST_CASE("a compiled ONNX cache takes new positions with no new trace") {
  const onnx::Model model =
      one_node(R"(TensorScatter<axis = 1, mode = "circular">)", Tensors(3, ones({})), newest);
  const auto write =
      compile([&](const Tensor& starts) { return model({zeros({2, 3}), ramp({2, 2}), starts})[0]; });
  CHECK(near(write(ints({0, 2})), {1, 2, 0, 4, 0, 3}));
  CHECK(near(write(ints({4, 0})), {0, 1, 2, 3, 4, 0}));
  CHECK(write.stats().traces == 1);
  CHECK(throws<IndexError>(
      [] { return run_node("TensorScatter<axis = 1>", {zeros({1, 3}), ones({1, 2}), ints({2})}, newest); }));
}

TEST_CASE("ONNX's rotations and RMS norms") {
  const Tensors quarter_turn = {ramp({1, 1, 1, 5}), zeros({1, 2}), ones({1, 2}), ints({{0}})};
  CHECK(near(run_node("RotaryEmbedding<rotary_embedding_dim = 4>", quarter_turn, newest), {-3, -4, 1, 2, 5}));
  CHECK(near(run_node("RotaryEmbedding<rotary_embedding_dim = 4, interleaved = 1>", quarter_turn, newest),
             {-2, 1, -4, 3, 5}));
  const Tensor scale = cast(tensor({1, 2}), DType::float16);
  CHECK(same(run_node("RMSNormalization<axis = 0>", {full({1, 2}, 1e30), scale}, newest),
             expand_dims(scale, 0)));
}

TEST_CASE("ONNX's layers with state give the same in chunks as at once") {
  Rng rng(4);
  const Tensor x = rng.normal({2, 5, 4}), gates = -rng.uniform({2, 5, 2}), taps = rng.normal({5, 1, 3});
  const auto attend = [&](int from, int to, const Tensor& state) {
    const Tensor part = slice(x, 1, from, to), gate = slice(gates, 1, from, to);
    return run_node("LinearAttention<q_num_heads = 2, kv_num_heads = 2>",
                    {part, part, part, state, gate, -gate}, newest, 2);
  };
  CHECK(same(attend(2, 5, attend(0, 2, {})[1])[0], slice(attend(0, 5, {})[0], 1, 2, 5), 1e-5));
  const auto convolve = [&](int from, int to, const Tensor& state) {
    return run_node("CausalConvWithState<dilation = 2>", {slice(x, 2, from, to), taps, {}, state}, newest, 2);
  };
  CHECK(same(convolve(1, 4, convolve(0, 1, {})[1])[0], slice(convolve(0, 4, {})[0], 2, 1, 4)));
}

TEST_CASE("ONNX's attention ops have the right derivatives") {
  Rng rng(5);
  const auto any = [&](const Shape& shape) { return rng.normal(shape, DType::float64); };
  const Tensors packed = {any({1, 2, 4}), any({1, 2, 2}),    any({1, 2, 1}),
                          any({2, 3}),    any({1, 1, 1, 2}), any({1, 1, 1, 1})};
  check_op("Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1>", packed, 3);
  check_op("Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1, softcap = 2.0>", packed, 4);
  check_op("Attention<is_causal = 1>",
           {any({1, 1, 2, 2}), any({1, 1, 2, 2}), any({1, 1, 2, 1}), {}, {}, {}, ints({1})});
  check_op("RotaryEmbedding<num_heads = 2, interleaved = 1>",
           {any({1, 2, 4}), any({2, 1}), any({2, 1}), ints({{1, 1}})});
  check_op("RMSNormalization<axis = 1>", {any({2, 2, 2}), any({2})});
  check_op("TensorScatter", {any({2, 3, 1}), any({2, 2, 1}), ints({0, 1})});
  check_op(
      "LinearAttention<q_num_heads = 2, kv_num_heads = 1>",
      {any({1, 2, 4}), any({1, 2, 2}), any({1, 2, 1}), any({1, 1, 2, 1}), any({1, 2, 2}), any({1, 2, 1})}, 3);
  check_op(R"(CausalConvWithState<activation = "silu">)",
           {any({1, 2, 2}), any({2, 1, 2}), any({2}), any({1, 2, 1})}, 2);
}

TEST_CASE("ONNX's attention ops refuse what does not fit") {
  CHECK(refuses_to_load("Attention<qk_matmul_output_mode = 4>", 3, {"'qk_matmul_output_mode'"}));
  CHECK(refuses_to_load("Attention<left_window_size = -2>", 3, {"window"}));
  CHECK(refuses_to_load("Attention<left_window_size = 2>", 3, {"'left_window_size'", "opset 24"}, 24));
  CHECK(refuses_to_load("Attention", 5, {"past value"}));
  CHECK(refuses_to_load("Attention", 7, {"lengths"}));
  CHECK(refuses_to_load("LinearAttention<q_num_heads = 1, kv_num_heads = 1>", 3, {"'update_rule'"}));
  CHECK(refuses_to_load("LinearAttention<q_num_heads = 1, kv_num_heads = 0>", 6, {"heads"}));
  CHECK(refuses_to_load("CausalConvWithState<dilation = 0>", 2, {"'dilation'"}));
  const Tensor packed = ones({1, 2, 6}), three = ones({1, 3, 2, 2}), two = ones({1, 2, 2, 2});
  CHECK(rejects("Attention", {packed, packed, packed}, {"heads"}));
  CHECK(rejects("Attention", {three, two, two}, {"do not fit"}));
  CHECK(rejects("Attention", {two, two, two, ones({2, 3})}, {"mask"}));
  CHECK(rejects("RotaryEmbedding<num_heads = 2>", {packed, ones({1, 2, 1}), ones({1, 2, 1})}, {"pairs"}));
  CHECK(rejects("RotaryEmbedding", {two, ones({1, 2, 2}), ones({1, 2, 2})}, {"cosines"}));
  CHECK(rejects("RMSNormalization", {ones({2}), ones({2, 2})}, {"scale"}));
  CHECK(rejects("TensorScatter<axis = 0>", {two, two}, {"'axis'"}));
  CHECK(rejects("TensorScatter", {two, three}, {"does not fit"}));
  CHECK(rejects("CausalConvWithState", {packed, ones({3, 1, 2})}, {"does not fit"}));
}
