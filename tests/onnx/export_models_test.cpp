// Whole networks. Those tagged [large] run only on request, from `scripts/check-onnx large-exports`.
#include "../../examples/fashion_mnist/networks.h"
#include "../../examples/gpt2/model.h"
#include "onnx/export_checks.h"

namespace {

std::string check_gpt2_export(const std::string& name, const gpt2::Model& model, std::int64_t positions,
                              double tolerance) {
  Rng rng(2);
  std::vector<Tensors> trials;
  for (const int size : {2, 1, 5})
    trials.push_back({rng.integers({size, positions}, 0, model.config().vocabulary)});
  return check_export({name, tolerance}, of_one([&](const Tensor& ids) { return model(ids); }), trials);
}

}  // namespace

TEST_CASE("the demo's networks are exported", "[onnx][export]") {
  Rng rng(1);
  const nn::Model mlp = make_mlp(rng), cnn = make_cnn(rng);
  cnn({rng.normal({4, 28, 28, 1}) * 5}, nn::Mode::training);  // for statistics that do something
  const std::vector<Tensors> trials = normal_batches({28, 28, 1}, {1, 0, 2, 9});
  CHECK(count_nodes(
            check_export({"demo mlp"}, [&](const Tensors& in) { return mlp(in); }, trials), "Gemm") == 3);
  const std::string file =
      check_export({"demo cnn", 1e-4}, [&](const Tensors& in) { return cnn(in); }, trials);
  CHECK(count_nodes(file, "BatchNormalization") == 6);
  CHECK(count_nodes(file, "Transpose") == 7);  // five filters, the input, and the last image
  CHECK(count_nodes(file, "If") == 0);
}

TEST_CASE("every stock layer is exported, and so are its gradients", "[onnx][export]") {
  Rng rng(1);
  const nn::Sequential model(
      {{4, 6}}, {nn::Conv1d(6, 8, 2, rng), nn::GroupNorm(2, 8), nn::Lstm(8, 4, rng), nn::RmsNorm(4),
                 nn::Gru(4, 4, rng), nn::BatchNorm(4), nn::MultiHeadAttention(4, 2, rng), nn::LayerNorm(4),
                 nn::Dropout(0.5, rng), nn::Dense(4, 2, rng)});
  const ScratchFolder folder;
  const std::filesystem::path path = folder / "model.onnx";
  const Tensor example = rng.normal({1, 4, 6});
  const auto predict = [&](const Tensors& in) { return model(in); };
  onnx::save(path, predict, {example}, {.input_names = {"signal"}, .output_names = {"logits"}});
  CHECK(onnx::load(path).trainable_variables().size() == model.trainable_variables().size());
  check_export({"layers", 1e-4}, predict, normal_batches({4, 6}));
  const MultiFunction gradients = [&](const Tensors& in) {
    GradientTape tape;
    // As one tensor, because the keys' bias has a gradient of 0 but for rounding.
    Tensors all = tape.gradient(mean(square(model(in)[0])), model.trainable_variables());
    for (Tensor& gradient : all) gradient = reshape(gradient, {-1});
    return Tensors{concat(all, 0)};
  };
  check_export({"layers' gradients", 1e-3}, gradients, normal_batches({4, 6}));
}

TEST_CASE("a small GPT-2 is exported, and so are its gradients", "[onnx][export]") {
  Rng rng(1);
  const gpt2::Model model({.vocabulary = 50, .positions = 80, .width = 16, .layers = 2, .heads = 2}, rng);
  for (const int positions : {9, 70}) {
    const std::string file = check_gpt2_export("small gpt2", model, positions, 1e-4);
    CHECK(count_nodes(file, "LayerNormalization") == 5);
    CHECK(count_nodes(file, "If") == 0);
    const MultiFunction gradients = [&](const Tensors& in) {
      GradientTape tape;
      const Tensor loss = model.loss(in[0], roll(in[0], -1, 1), nn::Mode::inference);
      return tape.gradient(loss, model.trainable_variables());
    };
    std::vector<Tensors> trials;
    for (const int size : {2, 1, 5}) trials.push_back({rng.integers({size, positions}, 0, 50)});
    check_export({"gpt2 gradients", 1e-3}, gradients, trials);
  }
}

TEST_CASE("distilgpt2 is exported", "[.large]") {
  Rng rng(1);
  gpt2::Model model({}, rng);
  if (const char* const path = std::getenv("TAPE_GPT2_WEIGHTS")) {
    const NamedTensors weights = load(path);
    NamedTensors state = model.state();
    for (auto& [key, value] : state) {
      std::string name = "transformer." + key;
      std::ranges::replace(name, '/', '.');
      if (value.dtype() == DType::float32) value = weights.at(name);
    }
    model.load_state(state);
  }
  check_gpt2_export("distilgpt2", model, 96, 1e-3);
}

TEST_CASE("a model past 2 GiB is exported", "[.large]") {
  Rng rng(1);
  Variables tables;
  for (int i = 0; i < 3; ++i) tables.emplace_back(rng.uniform({200'000, 1000}, 0, 1));
  const Function f = [&](const Tensor& rows) {
    return gather(tables[0], rows) + gather(tables[1], rows) * gather(tables[2], rows);
  };
  const std::string file =
      check_export({"2.4 GB"}, of_one(f), {{tensor<int>({0, 199'999})}, {tensor<int>({77'777})}});
  CHECK(mentions(file, {"model.onnx.1.data"}));
}
