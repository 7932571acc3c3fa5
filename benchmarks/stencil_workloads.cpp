// Explicit steps on grids, in float64. jax_science.py has the same ones.
#include "science.h"

namespace bench {
namespace {

using namespace tape;
using indexing::Range;

Tensor periodic_laplacian(const Tensor& u) {
  return roll(u, 1, 0) + roll(u, -1, 0) + roll(u, 1, 1) + roll(u, -1, 1) - 4 * u;
}

Tensor heat_left(Tensor u, std::int64_t steps) {
  const Range inside(1, -1);
  for (std::int64_t step = 0; step < steps; ++step) {
    const Tensor p = pad(u, {{1, 1}, {1, 1}});
    u += 0.2 * (p(Range(0, -2), inside) + p(Range(2), inside) + p(inside, Range(0, -2)) +
                p(inside, Range(2)) - 4 * u);
  }
  return sum(square(u));
}

Problem heat(std::int64_t scale) {
  return {[scale](const Tensors& in) { return Tensors{heat_left(in[0], 50 * scale)}; },
          {wave({64, 64}, 0.3)}};
}

Problem heat_gradient(std::int64_t scale) {
  const Function slopes = grad([scale](const Tensor& u) { return heat_left(u, 50 * scale); });
  return {[slopes](const Tensors& in) { return Tensors{slopes(in[0])}; }, {wave({128, 128}, 0.3)}};
}

Problem gray_scott(std::int64_t scale) {
  const auto evolve = [scale](Tensors state) {
    for (std::int64_t step = 0; step < 50 * scale; ++step) {
      const Tensor& u = state[0];
      const Tensor& v = state[1];
      const Tensor reaction = u * v * v;
      state = {u + 0.16 * periodic_laplacian(u) - reaction + 0.035 * (1 - u),
               v + 0.08 * periodic_laplacian(v) + reaction - 0.1 * v};
    }
    return state;
  };
  return {evolve, {wave({100, 100}, 0.3, 0.1, 0.8), wave({100, 100}, 0.7, 0.1, 0.2)}};
}

Problem burgers(std::int64_t scale) {
  const auto evolve = [scale](const Tensors& in) {
    Tensor u = in[0];
    for (std::int64_t step = 0; step < 200 * scale; ++step) {
      const Tensor left = roll(u, 1, 0);
      const Tensor right = roll(u, -1, 0);
      u = u - 0.05 * u * (right - left) + 0.2 * (left - 2 * u + right);
    }
    return Tensors{u};
  };
  return {evolve, {wave({1024}, 0.3)}};
}

}  // namespace

std::vector<Workload> stencil_workloads() {
  return {workload_of("stencil.heat", heat), workload_of("stencil.heat_gradient", heat_gradient),
          workload_of("stencil.gray_scott", gray_scott), workload_of("stencil.burgers", burgers)};
}

}  // namespace bench
