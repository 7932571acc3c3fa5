// The twin of ../first_program.cpp.
#include <torch/torch.h>

#include <fstream>
#include <iostream>

int main() {
  torch::manual_seed(1);
  const torch::Tensor x = torch::randn({64, 8});
  const torch::Tensor y = x.sum(1, true);
  const torch::Tensor w = torch::zeros({8, 1}, torch::requires_grad());
  torch::optim::SGD optimizer({w}, 0.1);
  for (int step = 0; step < 100; ++step) {
    optimizer.zero_grad();
    torch::mse_loss(x.matmul(w), y).backward();
    optimizer.step();
  }
  std::cout << std::ifstream("/proc/self/status").rdbuf();
  return w.mean().item<float>() > 0.99F ? 0 : 1;
}
