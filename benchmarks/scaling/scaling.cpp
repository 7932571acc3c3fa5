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

// Without a world, the step is that of a single process.
double median_step_ms(const Network& network, std::int64_t rows, const World* world) {
  constexpr int warm_up_steps = 5;
  Rng rng(1);
  const nn::Model model = network.make(rng);
  optim::Adam adam(model.trainable_variables());
  const Tensor images = rng.normal({rows, 28, 28, 1});
  const Tensor labels = rng.integers({rows}, 0, 10);
  std::vector<double> times;
  for (int step = -warm_up_steps; step < network.steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    GradientTape tape;
    const Tensor loss = mean(softmax_cross_entropy(model({images}, nn::Mode::training)[0], labels));
    const Tensors gradients = tape.gradient(loss, adam.variables());
    adam.apply(world != nullptr ? world->average_gradients(gradients) : gradients);
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    if (step >= 0) times.push_back(elapsed.count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main() try {
  const World world;
  const bool leads = world.rank() == 0;
  set_num_threads(1);
  if (leads) {
    fmt::print("| Network | Whole batch | One process, ms | {} ranks, ms | Speed-up |\n", world.size());
    fmt::print("| --- | ---: | ---: | ---: | ---: |\n");
  }
  for (const Network& network : {Network{"MLP", make_mlp, 200}, Network{"CNN", make_cnn, 15}}) {
    for (const int whole : {batch_size, 4 * batch_size}) {
      const double alone = leads ? median_step_ms(network, whole, nullptr) : 0;
      const double together = median_step_ms(network, (whole + world.size() - 1) / world.size(), &world);
      if (!leads) continue;
      fmt::print("| {} | {} | {:.2f} | {:.2f} | {:.2f} |\n", network.name, whole, alone, together,
                 alone / together);
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
