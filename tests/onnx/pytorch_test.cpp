// Networks that the scripts in fixtures/ exported from PyTorch, against PyTorch's own answers.
#include <tape/compile.h>
#include <tape/io.h>
#include <tape/onnx.h>

#include "support/checks.h"
#include "support/files.h"

namespace {

onnx::Model exported_model(const std::string& name, const onnx::LoadOptions& options = {}) {
  return onnx::load(source_path("tests/onnx/fixtures") / (name + ".onnx"), options);
}

NamedTensors pytorch_answers(const std::string& name) {
  return load(source_path("tests/onnx/fixtures") / (name + ".safetensors"));
}

void freeze_constants(const onnx::Model& model) {
  for (Variable& constant : model.likely_constants()) constant.set_trainable(false);
}

// Exactly PyTorch's parameters must be trainable.
void check_against_pytorch(const onnx::Model& model, nn::Mode mode, const NamedTensors& answers) {
  const Tensor& x = answers.at("input");
  GradientTape tape({.persistent = true});
  if (x.dtype() == DType::float32) tape.watch(x);
  const Tensor output = model.run({x}, mode)[0];
  CHECK(same(output, answers.at("output"), 1e-4));
  const GradientOptions seeded{.output_gradients = {answers.at("seed")}};
  NamedTensors gradients;
  for (const Variable& weights : model.trainable_variables())
    gradients["gradient/" + weights.name()] = tape.gradient(output, weights, seeded);
  if (x.dtype() == DType::float32) gradients["gradient/input"] = tape.gradient(output, x, seeded);

  CHECK(gradients.size() == answers.size() - 3);
  for (const auto& [key, gradient] : gradients) {
    CAPTURE(key);
    REQUIRE(answers.contains(key));
    CHECK(same(gradient, answers.at(key), 2e-4));
  }
}

}  // namespace

TEST_CASE("exported networks give PyTorch's outputs and gradients, at another batch size") {
  const std::string name =
      GENERATE("residual_script", "residual_dynamo", "transformer_script", "transformer_dynamo",
               "detector_script", "detector_dynamo", "detector_functions", "looped_script", "scanned_dynamo");
  CAPTURE(name);
  const onnx::Model model = exported_model(name);
  const NamedTensors answers = pytorch_answers(name.substr(0, name.find('_')));
  freeze_constants(model);
  check_against_pytorch(model, nn::Mode::inference, answers);
  const auto compiled = compile([&](const Tensor& x) { return model({x})[0]; });
  CHECK(same(compiled(answers.at("input")), answers.at("output"), 1e-4));
}

TEST_CASE("the scalars and grids of an optimised export are listed, and its weights are not") {
  const onnx::Model model = exported_model("detector_optimized");
  CHECK(model.trainable_variables().size() > 18);
  freeze_constants(model);
  // Each normalisation has become a convolution's bias.
  CHECK(model.trainable_variables().size() == 14);
  for (const Variable& weights : model.trainable_variables())
    CHECK((weights.name().ends_with("weight") || weights.name().ends_with("bias")));
  const NamedTensors answers = pytorch_answers("detector");
  const auto compiled = compile([&](const Tensor& x) { return model({x})[0]; });
  CHECK(same(compiled(answers.at("input")), answers.at("output"), 1e-4));
}

TEST_CASE("batch statistics move as in PyTorch, whatever mode the file was exported in") {
  const std::string name =
      GENERATE("detector_script", "detector_dynamo", "detector_functions", "detector_training");
  CAPTURE(name);
  onnx::Model model = exported_model(name, {.update_batch_statistics = true});
  // An export in training mode has itself moved the statistics.
  model.load_partial_state(exported_model("detector_script").state());
  freeze_constants(model);
  check_against_pytorch(model, nn::Mode::inference, pytorch_answers("detector"));
  const NamedTensors answers = pytorch_answers("detector_training");
  check_against_pytorch(model, nn::Mode::training, answers);
  const auto compiled = compile([&](const Tensor& x) { return model.run({x}, nn::Mode::training)[0]; });
  CHECK(same(compiled(answers.at("input")), answers.at("output"), 1e-4));
  for (const auto& [key, statistic] : pytorch_answers("detector_after_two_steps"))
    CHECK(same(model.state().at(key), statistic, 1e-5));
}
