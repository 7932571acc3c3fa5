// A physics-informed network in float64. It learns the solution of the heat equation
//
//   u_t = k u_xx on [0, 1] x [0, 1],   u(x, 0) = sin(pi x) + sin(2 pi x) / 2,   u(0, t) = u(1, t) = 0
//
// from the equation alone, and is then compared with the exact solution. The loss holds a second derivative,
// so training takes a third.
#include <fmt/format.h>
#include <tape/tape.h>

#include <cmath>
#include <numbers>

using namespace tape;

namespace {

constexpr double pi = std::numbers::pi;
constexpr double diffusivity = 0.05;
constexpr DType real = DType::float64;

Tensor initial_heat(const Tensor& x) { return sin(pi * x) + sin(2 * pi * x) / 2; }

Tensor exact_heat(const Tensor& x, const Tensor& t) {
  const Tensor decay = exp(-diffusivity * pi * pi * t);
  return decay * sin(pi * x) + pow(decay, 4) * sin(2 * pi * x) / 2;
}

struct HeatNetwork {
  Variables weights;

  explicit HeatNetwork(Rng& rng) {
    for (const auto& [in, out] : {std::pair{2, 16}, {16, 16}, {16, 1}}) {
      weights.emplace_back(rng.normal({in, out}, real) / std::sqrt(in));
      weights.emplace_back(zeros({out}, real));
    }
  }

  // x and t are columns. This form meets the initial and boundary conditions whatever the weights are.
  Tensor operator()(const Tensor& x, const Tensor& t) const {
    Tensor h = 2 * concat({x, t}, 1) - 1;
    h = tanh(linear(h, weights[0], weights[1]));
    h = tanh(linear(h, weights[2], weights[3]));
    return initial_heat(x) + 4 * t * x * (1 - x) * linear(h, weights[4], weights[5]);
  }
};

// Each point's u depends on that point alone, so the gradient of their sum holds every point's derivative.
Tensor residual(const HeatNetwork& network, const Tensor& x, const Tensor& t) {
  GradientTape outer({.watch_accessed_variables = false});
  GradientTape inner({.watch_accessed_variables = false});
  outer.watch(x);
  inner.watch({x, t});
  const Tensors slopes = inner.gradient(network(x, t), {x, t});
  const Tensor u_xx = outer.gradient(slopes[0], x);
  return slopes[1] - diffusivity * u_xx;
}

}  // namespace

int main() {
  Rng rng(1);
  const HeatNetwork network(rng);
  const Tensor x = rng.uniform({256, 1}, 0, 1, real);
  const Tensor t = rng.uniform({256, 1}, 0, 1, real);
  optim::Lbfgs optimizer(network.weights, {.max_iterations = 500, .history = 30});
  const Tensor loss = optimizer.minimize([&] { return mean(square(residual(network, x, t))); });

  const Tensor grid_x = tile(reshape(linspace(0, 1, 51, real), {-1, 1}), {51, 1});
  const Tensor grid_t = sort(grid_x, 0);
  const auto error = max(abs(network(grid_x, grid_t) - exact_heat(grid_x, grid_t))).item<double>();
  fmt::print("mean squared residual {:.1e}, largest error on a 51 x 51 grid {:.1e}\n", loss.item<double>(),
             error);
  return error < 2e-3 ? 0 : 1;
}
