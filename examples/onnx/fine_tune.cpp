// Fine-tunes an ONNX classifier, and saves it as ONNX again.
#include <fmt/format.h>
#include <tape/io.h>
#include <tape/onnx.h>

using namespace tape;

namespace {

constexpr int epochs = 40;
constexpr int batch = 16;

double accuracy(const onnx::Model& model, const Tensor& inputs, const Tensor& labels) {
  std::int64_t correct = 0;
  for (std::int64_t first = 0; first < labels.dim(0); first += batch) {
    const Tensor guesses =
        argmax(model.run({slice(inputs, 0, first, first + batch)}, nn::Mode::inference)[0], -1);
    correct +=
        sum(cast(equal(guesses, slice(labels, 0, first, first + batch)), DType::int64)).item<std::int64_t>();
  }
  return static_cast<double>(correct) / static_cast<double>(labels.dim(0));
}

void fine_tune(const onnx::Model& model, const Tensor& inputs, const Tensor& labels) {
  optim::Adam adam(model.trainable_variables(), {.learning_rate = 3e-3});
  Rng rng(1);
  for (int epoch = 0; epoch < epochs; ++epoch) {
    const Tensor order = rng.permutation(labels.dim(0));
    for (std::int64_t first = 0; first < labels.dim(0); first += batch) {
      const Tensor rows = slice(order, 0, first, first + batch);
      adam.minimize([&] {
        const Tensor scores = model.run({gather(inputs, rows)}, nn::Mode::training)[0];
        return mean(softmax_cross_entropy(scores, gather(labels, rows)));
      });
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw Error("usage: onnx_fine_tune MODEL.onnx DATA.safetensors TUNED.onnx");
  const onnx::Model model = onnx::load(argv[1], {.update_batch_statistics = true});
  for (Variable& constant : model.likely_constants()) constant.set_trainable(false);
  const NamedTensors data = load(argv[2]);
  if (!data.contains("inputs") || !data.contains("labels"))
    throw Error("the data must hold 'inputs' and 'labels'");
  const Tensor& inputs = data.at("inputs");
  const Tensor labels = cast(data.at("labels"), DType::int64);

  fmt::print("training accuracy before {:.3f}\n", accuracy(model, inputs, labels));
  fine_tune(model, inputs, labels);
  onnx::save(argv[3], model);
  fmt::print("training accuracy after {:.3f}\n", accuracy(onnx::load(argv[3]), inputs, labels));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
