// The Fashion-MNIST demo on several processes, each of which takes a share of every batch:
//   mpirun -n 2 data_parallel [OPTION]...
#include <fmt/format.h>
#include <tape/distributed.h>

#include <chrono>

#include "fashion_mnist/data.h"
#include "fashion_mnist/networks.h"
#include "fashion_mnist/options.h"
#include "fashion_mnist/progress.h"
#include "fashion_mnist/run.h"

using namespace tape;
using distributed::World;

namespace {

NamedTensors from_rank_0(const World& world, NamedTensors state) {
  for (auto& entry : state) entry.second = world.broadcast(entry.second);
  return state;
}

Tensor own_rows(const World& world, const Tensor& batch) {
  const auto start_of = [&](int rank) { return batch.dim(0) * rank / world.size(); };
  return slice(batch, 0, start_of(world.rank()), start_of(world.rank() + 1));
}

void train_together(const World& world, const Options& options) {
  const bool leads = world.rank() == 0;
  const Data training = load_data(options.data, "train");
  const Data test = load_data(options.data, "t10k");

  // With the same seed, all ranks shuffle alike.
  Rng rng(options.seed);
  nn::Model model = options.cnn ? make_cnn(rng) : make_mlp(rng);
  optim::Adam adam(model.trainable_variables(), {.weight_decay = weight_decay});
  if (leads) fmt::print("{}; {} ranks of {} threads\n", build_info(), world.size(), num_threads());

  Run run(options, training, model, adam, rng);
  model.load_state(from_rank_0(world, model.state()));
  adam.load_state(from_rank_0(world, adam.state()));
  run.restore(from_rank_0(world, run.extras()));

  const std::int64_t steps = options.epochs * steps_per_epoch(training);
  const optim::Schedule rate = make_schedule(steps);
  const auto start = std::chrono::steady_clock::now();
  while (run.epoch < options.epochs) {
    ProgressBar bar(run.epoch + 1, options.epochs, steps_per_epoch(training));
    std::int64_t step = run.epoch * steps_per_epoch(training);
    for (const Tensors& batch : Batches({training.images, training.labels}, batch_size, rng)) {
      GradientTape tape;
      const Tensor logits = model({own_rows(world, batch[0])}, nn::Mode::training)[0];
      // Not a mean over this rank's rows, which would be wrong wherever the shares are unequal.
      const Tensor share = sum(softmax_cross_entropy(logits, own_rows(world, batch[1]))) / batch[1].size();
      adam.set_learning_rate(rate(step));
      adam.apply(world.average_gradients(tape.gradient(share * world.size(), adam.variables())));

      const auto loss = world.all_reduce(share).item<double>();
      if (leads) bar.advance(loss);
      run.losses.add(step++, steps, loss);
    }
    run.finish_epoch();
  }
  const auto elapsed = std::chrono::steady_clock::now() - start;
  if (leads) print_results(run.losses, elapsed, accuracy(model, test));
}

int run_rank(const World& world, const std::vector<std::string_view>& arguments) try {
  Options options = parse_options(arguments);
  if (options.help) {
    if (world.rank() == 0) fmt::print("usage: mpirun -n RANKS data_parallel [OPTION]...{}", help_text);
    return 0;
  }
  if (world.rank() != 0) options.checkpoint.clear();
  if (options.threads > 0) set_num_threads(options.threads);
  const int gpu = world.rank() % std::max(cuda_device_count(), 1);
  const DeviceScope scope(options.cuda ? Device::cuda(gpu) : Device::cpu());
  train_together(world, options);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rank %d: %s\n", world.rank(), error.what());
  return 1;
}

}  // namespace

// An error is printed while the World lives, since its end waits for the other ranks.
int main(int argc, char** argv) try {
  const World world;
  return run_rank(world, {argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
