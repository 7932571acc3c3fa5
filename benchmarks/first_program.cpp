// A first program: it fits a line. footprint.py times its build, and libtorch/ has its twin.
#include <tape/tape.h>

#include <fstream>
#include <iostream>

int main() {
  using namespace tape;
  const Tensor x = Rng(1).normal({64, 8});
  const Tensor y = sum(x, 1, true);
  const Variable w(zeros({8, 1}));
  optim::Sgd optimizer({w}, {.learning_rate = 0.1});
  for (int step = 0; step < 100; ++step)
    optimizer.minimize([&] { return mean_squared_error(matmul(x, w), y); });
  std::cout << std::ifstream("/proc/self/status").rdbuf();
  return mean(w).item<float>() > 0.99F ? 0 : 1;
}
