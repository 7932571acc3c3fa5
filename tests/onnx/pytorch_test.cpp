// Networks that fixtures/export.py exported from PyTorch, against PyTorch's own answers.
#include <tape/io.h>
#include <tape/onnx.h>

#include "support/checks.h"
#include "support/files.h"

TEST_CASE("exported networks give PyTorch's outputs and gradients, at another batch size") {
  const std::string network = GENERATE("residual", "transformer");
  const std::string exporter = GENERATE("script", "dynamo");
  CAPTURE(network, exporter);
  const auto folder = source_path("tests/onnx/fixtures");
  const onnx::Model model = onnx::load(folder / (network + "_" + exporter + ".onnx"));
  const NamedTensors answers = load(folder / (network + ".safetensors"));
  const Tensor& x = answers.at("input");

  GradientTape tape({.persistent = true});
  if (x.dtype() == DType::float32) tape.watch(x);
  const Tensor output = model({x})[0];
  CHECK(same(output, answers.at("output"), 1e-4));
  const GradientOptions seeded{.output_gradients = {answers.at("seed")}};
  NamedTensors gradients;
  for (const Variable& weights : model.trainable_variables())
    gradients["gradient/" + weights.name()] = tape.gradient(output, weights, seeded);
  if (x.dtype() == DType::float32) gradients["gradient/input"] = tape.gradient(output, x, seeded);

  // Exactly PyTorch's parameters are trainable.
  CHECK(gradients.size() == answers.size() - 3);
  for (const auto& [key, gradient] : gradients) {
    CAPTURE(key);
    REQUIRE(answers.contains(key));
    CHECK(same(gradient, answers.at(key), 1e-4));
  }
}
