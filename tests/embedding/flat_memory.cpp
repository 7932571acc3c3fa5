// Resident memory stays flat over 100,000 training steps whose shapes keep changing.
#include <malloc.h>

#include <random>

#include "embedding/host.h"

namespace {

double heap_megabytes() {
#ifdef __GLIBC__
  return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd) / 1e6;
#else
  return 0;
#endif
}

}  // namespace

int main() {
  using namespace tape;
  constexpr int steps = 100'000;
  set_num_threads(1);
  std::minstd_rand sizes(1);
  const auto up_to = [&](unsigned most) { return 1 + sizes() % most; };
  Rng rng(1);
  const Variable weights(rng.normal({16, 4}));
  const Variable filter(rng.normal({3, 3, 16, 16}) / 12);
  optim::Adam optimizer({weights, filter});

  double warm = 0;
  double warm_heap = 0;
  std::size_t warm_live_bytes = 0;
  for (int step = 1; step <= steps; ++step) {
    optimizer.minimize([&] {
      Tensor x = full({up_to(step % 100 == 0 ? 5000 : 60), 16}, 0.1);
      // Each new shape is a new oneDNN primitive. They come often at first, which fills every cache.
      if (step % (step < steps / 10 ? 8 : 64) == 0)
        x = reshape(conv2d(full({up_to(3), 8 + up_to(24), 8 + up_to(24), 16}, 0.1), filter), {-1, 16});
      const Tensor y = tanh(matmul(x, weights));
      return mean(square(concat({y, pad(y, {{0, up_to(9)}, {0, 0}})}, 0) - 0.5));
    });
    if (step == steps / 5) {
      warm = resident_megabytes();
      warm_heap = heap_megabytes();
      warm_live_bytes = memory_stats().live_bytes;
    }
  }
  const double last = resident_megabytes();
  std::printf("%.1f MB after %d steps, and %.1f MB after %d\n", warm, steps / 5, last, steps);
  expect(memory_stats().live_bytes == warm_live_bytes, "no tensor is left behind");
  expect(heap_megabytes() < warm_heap * 1.02 + 0.5, "the heap in use is flat");
  // oneDNN's primitives come and go, and the holes that they leave in the heap take a while to settle.
  expect(last < warm * 1.15 + 1, "resident memory is flat");
}
