// How training the demo's networks scales from one process to all the ranks, on one thread each:
//   mpirun -n 2 bench_scaling
// It prints a Markdown table of median step times, on random data.
#include <fmt/format.h>
#include <tape/distributed.h>

#include <algorithm>
#include <chrono>

#include "fashion_mnist/networks.h"

using namespace tape;
using distributed::World;

namespace {

struct Network {
  const char* name;
  nn::Model (*make)(Rng&);
  int steps;  // fixed, since every rank must take as many
};

struct Trainer {
  Trainer(const Network& network, std::int64_t rows)
      : model(network.make(rng)),
        images(rng.normal({rows, 28, 28, 1})),
        labels(rng.integers({rows}, 0, 10)) {}

  // Without a world, the step is that of a single process.
  double step_ms(const World* world) {
    const auto start = std::chrono::steady_clock::now();
    const auto loss = [&] {
      return mean(softmax_cross_entropy(model({images}, nn::Mode::training)[0], labels));
    };
    world != nullptr ? world->minimize(adam, loss) : adam.minimize(loss);
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }

  Rng rng{1};
  nn::Model model;
  optim::Adam adam{model.trainable_variables()};
  Tensor images, labels;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// The two take turns, so that a change in the machine's load slows both.
void report(const World& world, const Network& network, int whole) {
  constexpr int warm_up_steps = 5;
  Trainer one(network, whole), share(network, (whole + world.size() - 1) / world.size());
  std::vector<double> alone, together, ratios;
  for (int step = -warm_up_steps; step < network.steps; ++step) {
    const double alone_ms = world.rank() == 0 ? one.step_ms(nullptr) : 0;
    world.all_reduce(0);  // or the other ranks would have a head start
    const double together_ms = share.step_ms(&world);
    if (step < 0) continue;
    alone.push_back(alone_ms);
    together.push_back(together_ms);
    ratios.push_back(alone_ms / together_ms);
  }
  if (world.rank() != 0) return;
  fmt::print("| {} | {} | {:.2f} | {:.2f} | {:.2f} |\n", network.name, whole, median(alone), median(together),
             median(ratios));
}

}  // namespace

int main() try {
  const World world;
  set_num_threads(1);
  if (world.rank() == 0) {
    fmt::print("| Network | Whole batch | One process, ms | {} ranks, ms | Speed-up |\n", world.size());
    fmt::print("| --- | ---: | ---: | ---: | ---: |\n");
  }
  for (const Network& network : {Network{"MLP", make_mlp, 200}, Network{"CNN", make_cnn, 15}}) {
    for (const int whole : {batch_size, 4 * batch_size}) report(world, network, whole);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
