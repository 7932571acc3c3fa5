// What the host programs share.
#pragma once

#include <tape/tape.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>

inline void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", what);
  std::_Exit(1);
}

inline double resident_megabytes() {
  long all_pages = 0;
  long resident_pages = 0;
  expect(static_cast<bool>(std::ifstream("/proc/self/statm") >> all_pages >> resident_pages),
         "statm is readable");
  return static_cast<double>(resident_pages * sysconf(_SC_PAGESIZE)) / 1e6;
}

// Runs each family of kernels forwards and backwards, on inputs that are large enough for threads and oneDNN.
inline void run_large_kernels(tape::DType dtype) {
  using namespace tape;
  Rng rng(1);
  const Tensor images = rng.normal({8, 32, 32, 8}, dtype);
  const Tensor rows = rng.integers({128}, 0, 64);
  const Variables weights = {Variable(rng.normal({3, 3, 8, 16}, dtype) / 8),
                             Variable(rng.normal({256, 128}, dtype) / 16)};
  const auto loss = [&] {
    const Tensor maps = max_pool2d(tanh(conv2d(images, weights[0], {.padding = Padding::same})));
    const Tensor features = matmul(reshape(maps, {128, 256}), weights[1]);
    const Tensor mixed = scatter_add(pad(features, {{1, 1}, {0, 0}}), rows, softmax(features));
    return mean(square(concat({mixed, exp(-abs(features))}, 0)));
  };
  optim::Adam optimizer(weights, {.learning_rate = 1e-4});
  const auto before = optimizer.minimize(loss).item<double>();
  expect(loss().item<double>() < before, "a training step lowers the loss");
}
