// Trains a network with a Concat skip connection on Fashion-MNIST.
#include <fmt/format.h>
#include <tape/io.h>
#include <tape/tape.h>

#include <chrono>
#include <cmath>
#include <numbers>

#include "progress.h"

using namespace tape;

namespace {

struct Data {
  Tensor images, labels;
};

Data load_data(const std::filesystem::path& folder, const std::string& part) {
  const auto read = [&](const std::string& name) {
    return load_idx(folder / (std::filesystem::exists(folder / name) ? name : name + ".gz"));
  };
  const Tensor pixels = cast(read(part + "-images-idx3-ubyte"), DType::float32);
  return {(reshape(pixels, {-1, 784}) - 73) / 90, cast(read(part + "-labels-idx1-ubyte"), DType::int32)};
}

struct Dense {
  Variable weights, bias;

  Dense(int in, int out, Rng& rng) : weights(rng.normal({in, out}) / std::sqrt(in)), bias(zeros({out})) {}
  Tensor operator()(const Tensor& x) const { return linear(x, weights, bias); }
};

void train(const std::filesystem::path& folder) {
  constexpr int epochs = 6;
  constexpr int batch = 128;
  constexpr double peak_rate = 2e-3;
  const Data training = load_data(folder, "train");
  const Data test = load_data(folder, "t10k");

  Rng rng(1);
  const Dense first(784, 256, rng);
  const Dense second(256, 128, rng);
  const Dense head(256 + 128, 10, rng);
  const auto network = [&](const Tensor& images) {
    const Tensor wide = relu(first(images));
    return head(concat({wide, relu(second(wide))}, 1));
  };
  optim::Adam adam({first.weights, first.bias, second.weights, second.bias, head.weights, head.bias});

  const auto start = std::chrono::steady_clock::now();
  const std::int64_t steps = (training.images.dim(0) + batch - 1) / batch;
  for (int epoch = 0; epoch < epochs; ++epoch) {
    const Tensor order = rng.permutation(training.images.dim(0));
    double total_loss = 0;
    for (std::int64_t step = 0; step < steps; ++step) {
      const double elapsed = static_cast<double>(epoch * steps + step) / static_cast<double>(epochs * steps);
      adam.set_learning_rate(peak_rate * (1 + std::cos(std::numbers::pi * elapsed)) / 2);
      const Tensor rows = slice(order, 0, step * batch, (step + 1) * batch);

      GradientTape tape;
      const Tensor loss =
          mean(softmax_cross_entropy(network(gather(training.images, rows)), gather(training.labels, rows)));
      adam.apply(tape.gradient(loss, adam.variables()));

      total_loss += loss.item<double>();
      show_progress(epoch + 1, epochs, step + 1, steps, total_loss / static_cast<double>(step + 1));
    }
  }
  fmt::print("trained in {:.1f} s\n",
             std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());

  const Tensor correct = equal(argmax(network(test.images), 1), cast(test.labels, DType::int64));
  fmt::print("test accuracy {:.4f}\n", mean(cast(correct, DType::float64)).item<double>());
}

}  // namespace

int main(int argc, char** argv) try {
  const bool has_folder = argc == 3 && std::string_view(argv[1]) == "--data";
  if (argc > 1 && !has_folder) throw Error("usage: fashion_mnist [--data DIR]");
  fmt::print("{}; {} threads\n", build_info(), num_threads());
  train(has_folder ? argv[2] : "/usr/share/datasets/fashion-mnist");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
