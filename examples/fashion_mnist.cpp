// Trains a network on Fashion-MNIST. Run it with --help for the options.
#include <fmt/format.h>
#include <tape/compile.h>
#include <tape/io.h>
#include <tape/nn.h>

#include <chrono>

#include "fashion_mnist/data.h"
#include "fashion_mnist/networks.h"
#include "fashion_mnist/options.h"
#include "fashion_mnist/progress.h"
#include "fashion_mnist/run.h"

using namespace tape;

namespace {

void train(const Options& options) {
  const Data training = load_data(options.data, "train");
  const Data test = load_data(options.data, "t10k");

  Rng rng(options.seed);
  nn::Model model = options.cnn ? make_cnn(rng) : make_mlp(rng);
  optim::Adam adam(model.trainable_variables(), {.weight_decay = weight_decay});
  fmt::print("{}", model.summary());

  const std::int64_t steps = options.epochs * steps_per_epoch(training);
  const optim::Schedule rate = make_schedule(steps);

  const auto train_on = compile([&](const Tensor& images, const Tensor& labels) {
    GradientTape tape;
    Tensor loss = mean(softmax_cross_entropy(model({images}, nn::Mode::training)[0], labels));
    adam.apply(tape.gradient(loss, adam.variables()));
    return loss;
  });

  Run run(options, training, model, adam, rng);
  const auto start = std::chrono::steady_clock::now();
  while (run.epoch < options.epochs) {
    ProgressBar bar(run.epoch + 1, options.epochs, steps_per_epoch(training));
    std::int64_t step = run.epoch * steps_per_epoch(training);
    for (const Tensors& batch : Batches({training.images, training.labels}, batch_size, rng)) {
      adam.set_learning_rate(rate(step));
      const auto loss = train_on(batch[0], batch[1]).item<double>();
      bar.advance(loss);
      run.losses.add(step++, steps, loss);
    }
    run.finish_epoch();
  }
  const auto elapsed = std::chrono::steady_clock::now() - start;
  print_results(run.losses, elapsed, accuracy(model, test));
}

}  // namespace

int main(int argc, char** argv) try {
  const Options options = parse_options({argv + 1, argv + argc});
  if (options.help) {
    fmt::print("usage: fashion_mnist [OPTION]...{}", help_text);
    return 0;
  }
  if (options.threads > 0) set_num_threads(options.threads);
  fmt::print("{}; {} threads\n", build_info(), num_threads());
  const DeviceScope scope(options.cuda ? Device::cuda() : Device::cpu());
  train(options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
