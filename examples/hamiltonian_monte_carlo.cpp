// Hamiltonian Monte Carlo, with the whole leapfrog loop and its accept step compiled. It samples the log
// rates of three Poisson counts under gamma priors, whose posterior moments are known exactly.
#include <fmt/format.h>
#include <tape/compile.h>
#include <tape/functional.h>
#include <tape/special.h>

using namespace tape;

int main() {
  constexpr DType real = DType::float64;
  constexpr double prior_shape = 2;
  constexpr double prior_rate = 0.5;
  const Tensor counts = tensor<double>({0, 4, 19});
  const Function log_density = [&](const Tensor& log_rates) {
    const Tensor rates = exp(log_rates);
    const Tensor likelihood = counts * log_rates - rates - special::lgamma(counts + 1);
    return sum(likelihood + prior_shape * log_rates - prior_rate * rates);
  };

  Rng rng(1);
  const auto transition = [&](const Tensor& start) {
    const auto energy = [&](const Tensor& q, const Tensor& p) { return sum(square(p)) / 2 - log_density(q); };
    const Function force = grad(log_density);
    const Tensor step = rng.uniform({}, 0.05, 0.15, real);
    const Tensor push = rng.normal(start.shape(), real);
    Tensor q = start;
    Tensor p = push;
    for (int i = 0; i < 12; ++i) {
      p += step / 2 * force(q);
      q += step * p;
      p += step / 2 * force(q);
    }
    return where(log(rng.uniform({}, 0, 1, real)) < energy(start, push) - energy(q, p), q, start);
  };
  const auto advance = compile(vmap(transition));

  Tensor chains = zeros({16, 3}, real);
  for (int i = 0; i < 100; ++i) chains = advance(chains);
  Tensors draws;
  draws.reserve(1000);
  while (draws.size() < 1000) draws.push_back(chains = advance(chains));
  const Tensor samples = concat(draws, 0);

  const Tensor exact_mean = special::digamma(counts + prior_shape) - std::log(1 + prior_rate);
  const Tensor exact_variance = special::polygamma(1, counts + prior_shape);
  const auto mean_error = max(abs(mean(samples, 0) - exact_mean) / sqrt(exact_variance)).item<double>();
  const auto variance_error = max(abs(variance(samples, 0) / exact_variance - 1)).item<double>();
  fmt::print("{} draws: means within {:.3f} deviations, and variances within {:.1f}%\n", samples.dim(0),
             mean_error, 100 * variance_error);
  return mean_error < 0.05 && variance_error < 0.1 ? 0 : 1;
}
