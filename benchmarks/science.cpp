#include "science.h"

#include <tape/compile.h>
#include <tape/linalg.h>

namespace bench {
namespace {

using namespace tape;
using indexing::Range;

constexpr DType f64 = DType::float64;

// The value and then the gradients, with respect to the first `count` arguments.
MultiFunction with_gradients(const std::function<Tensor(const Tensors&)>& function, std::ptrdiff_t count) {
  return [=](const Tensors& arguments) {
    const auto of_parameters = [&](Tensors all) {
      all.insert(all.end(), arguments.begin() + count, arguments.end());
      return function(all);
    };
    auto [value, results] =
        value_and_gradients(of_parameters, {arguments.begin(), arguments.begin() + count});
    results.insert(results.begin(), value);
    return results;
  };
}

// ADBench's.
Problem gaussian_mixture(std::int64_t scale) {
  constexpr std::int64_t d = 10;
  constexpr std::int64_t k = 25;
  const std::int64_t n = 1000 * scale;
  const Tensor below = flip(nonzero(triu(ones({d, d}), 1)), 1);
  const auto likelihood = [=](const Tensors& in) {
    const Tensor& alphas = in[0];
    const Tensor logs = slice(in[2], 1, 0, d);
    const Tensor entries = slice(in[2], 1, d, in[2].dim(1));
    const Tensor diagonal = exp(logs);
    const Tensor q =
        transpose(scatter_nd(below, transpose(entries), {d, d, k}), {2, 0, 1}) + linalg::diag(diagonal);
    const Tensor z = einsum("kij,knj->kni", {q, in[3] - expand_dims(in[1], 1)});
    const Tensor inner = expand_dims(alphas + sum(logs, 1), 1) - 0.5 * sum(square(z), 2);
    return sum(logsumexp(inner, 0)) - n * logsumexp(alphas) +
           0.5 * (sum(square(diagonal)) + sum(square(entries)));
  };
  return {with_gradients(likelihood, 3),
          {wave({k}, 1.1), wave({k, d}, 1.3), wave({k, d + below.dim(0)}, 1.7, 0.2), wave({n, d}, 0.7)}};
}

Tensor reprojection_error(const Tensor& v, const Tensor& feature) {
  const Tensor x = v(Range(11, 14)) - v(Range(3, 6));
  const Tensor theta = sqrt(sum(square(v(Range(0, 3)))));
  const Tensor w = v(Range(0, 3)) / theta;
  const Tensor c = cos(theta);
  const Tensor seen = x * c + linalg::cross(w, x) * sin(theta) + w * (sum(w * x) * (1 - c));
  const Tensor flat = seen(Range(0, 2)) / seen[2];
  const Tensor r2 = sum(square(flat));
  return v[14] * (flat * (1 + v[9] * r2 + v[10] * square(r2)) * v[6] + v(Range(7, 9)) - feature);
}

Problem gaussian_process(std::int64_t scale) {
  const std::int64_t n = 500 * scale;
  const auto likelihood = [n](const Tensors& in) {
    const Tensor& theta = in[0];
    const Tensor z = in[1] * exp(-theta(Range(0, 3)));
    const Tensor kernel =
        exp(theta[3] - 0.5 * sum(square(expand_dims(z, 1) - z), 2)) + exp(theta[4]) * eye(n, f64);
    const Tensor factor = linalg::cholesky(kernel);
    return 0.5 * sum(square(linalg::solve_triangular(factor, in[2]))) + sum(log(linalg::diagonal(factor)));
  };
  return {with_gradients(likelihood, 1),
          {tensor<double>({0.1, -0.2, 0.3, 0.2, -2}), wave({n, 3}, 0.61, 2), wave({n}, 0.23)}};
}

Problem kalman_filter(std::int64_t scale) {
  const auto likelihood = [](const Tensors& in) {
    const Tensor& a = in[0];
    const Tensor& h = in[1];
    const Tensor q = linalg::diag(exp(in[2]));
    const Tensor r = linalg::diag(exp(in[3]));
    const Tensor signs = tensor<double>({{1, -1}, {-1, 1}});
    Tensor m = zeros({4}, f64);
    Tensor c = eye(4, f64);
    Tensor total = zeros({}, f64);
    for (const Tensor& y : unstack(in[4])) {
      m = matmul(a, m);
      c = matmul(matmul(a, c), transpose(a)) + q;
      const Tensor v = y - matmul(h, m);
      const Tensor ch = matmul(c, transpose(h));
      const Tensor s = matmul(h, ch) + r;
      const Tensor cofactors = flip(s, {0, 1}) * signs;
      const Tensor det = 0.5 * sum(s * cofactors);
      const Tensor inverse = transpose(cofactors) / det;
      const Tensor gain = matmul(ch, inverse);
      m += matmul(gain, v);
      c -= matmul(gain, matmul(h, c));
      total += 0.5 * (log(det) + matmul(v, matmul(inverse, v)));
    }
    return total;
  };
  return {with_gradients(likelihood, 4),
          {0.9 * eye(4, f64) + wave({4, 4}, 0.8, 0.05), wave({2, 4}, 1.9), wave({4}, 0.5, 0.3, -2),
           wave({2}, 0.6, 0.3, -1), wave({1000 * scale, 2}, 0.31)}};
}

Problem eight_schools(std::int64_t scale) {
  const auto leapfrog = [scale](const Tensors& in) {
    const Function force = grad([&](const Tensor& q) {
      const Tensor mu = q[0];
      const Tensor tau = exp(q[1]);
      const Tensor eta = q(Range(2));
      const Tensor fit = sum(square((in[2] - mu - tau * eta) / in[3]));
      return q[1] - log1p(square(tau / 5)) - 0.5 * (square(mu / 5) + sum(square(eta)) + fit);
    });
    Tensor q = in[0];
    Tensor p = in[1];
    for (std::int64_t step = 0; step < 100 * scale; ++step) {
      p += 0.05 * force(q);
      q += 0.05 * p;
    }
    return Tensors{q, p};
  };
  return {leapfrog,
          {wave({10}, 0.45), wave({10}, 0.85), tensor<double>({28, 8, -3, 7, -1, 1, 18, 12}),
           tensor<double>({15, 10, 16, 11, 9, 11, 10, 18})}};
}

Problem damped_pendulum(std::int64_t scale) {
  const auto final_size = [scale](const Tensors& in) {
    constexpr double h = 0.01;
    const auto f = [&](const Tensor& y) { return stack({y[1], -in[1] * sin(y[0]) - in[2] * y[1]}); };
    Tensor y = in[0];
    for (std::int64_t step = 0; step < 1000 * scale; ++step) {
      const Tensor k1 = f(y);
      const Tensor k2 = f(y + h / 2 * k1);
      const Tensor k3 = f(y + h / 2 * k2);
      y = y + h / 6 * (k1 + 2 * (k2 + k3) + f(y + h * k3));
    }
    return sum(square(y));
  };
  return {with_gradients(final_size, 3), {tensor<double>({1.2, 0}), full({}, 9.81, f64), full({}, 0.1, f64)}};
}

Problem lennard_jones_forces(std::int64_t scale) {
  const std::int64_t n = 64 * scale;
  const Tensor self = eye(n, f64);
  const Function slopes = grad([self](const Tensor& r) {
    const Tensor s6 = pow(1 / (sum(square(expand_dims(r, 1) - r), 2) + self), 3);
    return 2 * sum((1 - self) * (square(s6) - s6));
  });
  const Tensor lattice = cast(nonzero(ones({4 * scale, 4, 4})), f64);
  return {[slopes](const Tensors& in) { return Tensors{-slopes(in[0])}; },
          {1.1 * lattice + wave({n, 3}, 0.83, 0.05)}};
}

}  // namespace

Tensor wave(const Shape& shape, double c, double scale, double offset, DType dtype) {
  const Tensor i = arange(0, zeros(shape).size(), 1, DType::float64);
  return cast(reshape(offset + scale * sin(c * (i * (1 + mod(i, 7))) + c), shape), dtype);
}

Step step_for(const Problem& problem) {
  const auto run = [problem] { return problem.function(problem.arguments); };
  const auto results = [run] {
    std::vector<Floats> lists;
    for (const Tensor& result : run()) lists.push_back(result.to_vector<float>());
    return lists;
  };
  const auto checksum = [run] {
    double total = 0;
    for (const Tensor& result : run())
      total += sum(reshape(cast(result, f64), {-1}) * (1.5 + cos(0.37 * arange(0, result.size(), 1, f64))))
                   .item<double>();
    return total;
  };
  return {run, results, [problem] { return step_for({compile(problem.function), problem.arguments}); },
          checksum};
}

Problem bundle_adjustment(std::int64_t scale) {
  const auto jacobians = vmap([](const Tensor& block, const Tensor& feature) {
    return jacobian([&](const Tensor& v) { return reprojection_error(v, feature); }, block);
  });
  const Tensor usual = tensor<double>({0.3, -0.2, 0.4, 0, 0, 0, 4, 0, 0, 0, 0, 1, 1, 6, 1});
  return {[jacobians](const Tensors& in) { return Tensors{jacobians(in[0], in[1])}; },
          {wave({2000 * scale, 15}, 0.9, 0.1) + usual, wave({2000 * scale, 2}, 0.4)}};
}

Problem tall_jacobian(std::int64_t scale) {
  const auto of_fit = [](const Tensors& in) {
    const Tensor& t = in[1];
    return Tensors{jacobian(
        [&](const Tensor& p) { return p[0] * exp(-p[1] * t) + p[2] * sin(p[3] * t + p[4]) + p[5]; }, in[0])};
  };
  return {of_fit, {wave({6}, 0.33, 0.3, 1), linspace(0, 5, 2000 * scale, f64)}};
}

Problem rosenbrock_hessian(std::int64_t scale) {
  const Function rosenbrock = [](const Tensor& v) {
    const Tensor head = slice(v, 0, 0, -1);
    return sum(100 * square(slice(v, 0, 1, v.size()) - square(head)) + square(1 - head));
  };
  return {[=](const Tensors& in) { return Tensors{hessian(rosenbrock, in[0])}; },
          {wave({500 * scale}, 0.33)}};
}

Problem per_example_gradients(std::int64_t scale) {
  const auto of_one = [](const Tensors& weights, const Tensor& x, const Tensor& y) {
    const auto loss = [&](const Tensors& w) {
      return square(matmul(tanh(matmul(x, w[0]) + w[1]), w[2]) - y);
    };
    return value_and_gradients(loss, weights).second;
  };
  const auto of_each = vmap(of_one, {.in_axes = {std::nullopt, 0, 0}});
  return {[of_each](const Tensors& in) { return of_each(Tensors{in[0], in[1], in[2]}, in[3], in[4]); },
          {wave({20, 32}, 0.7, 0.3), wave({32}, 0.9, 0.1), wave({32}, 1.1, 0.3),
           wave({256 * scale, 20}, 0.21), wave({256 * scale}, 0.67)}};
}

Workload workload_of(const std::string& name, Problem (*make)(std::int64_t scale)) {
  return {name, [make](Inputs& /*in*/, std::int64_t scale) { return step_for(make(scale)); }};
}

std::vector<Workload> science_workloads() {
  return {workload_of("science.gmm", gaussian_mixture),
          workload_of("science.bundle", bundle_adjustment),
          workload_of("science.gp", gaussian_process),
          workload_of("science.kalman", kalman_filter),
          workload_of("science.hmc", eight_schools),
          workload_of("science.pendulum", damped_pendulum),
          workload_of("science.lj_forces", lennard_jones_forces),
          workload_of("science.jacobian_tall", tall_jacobian),
          workload_of("science.hessian_rosenbrock", rosenbrock_hessian),
          workload_of("science.per_example", per_example_gradients)};
}

}  // namespace bench
