// Levenberg-Marquardt on Misra1a, from NIST's Statistical Reference Datasets (D. Misra, 1978):
//
//   volume = b1 (1 - exp(-b2 pressure))
//
// From both of NIST's starting points, it must reach the certified parameters and their deviations.
#include <fmt/format.h>
#include <tape/linalg.h>

using namespace tape;

namespace {

// Each step is the least-squares solution of [J; sqrt(damping)] step = [-residuals; 0], in units in which
// J's columns have a length of 1.
Tensor fit(const Function& residuals, Tensor parameters) {
  const auto cost = [&](const Tensor& at) { return sum(square(residuals(at))).item<double>(); };
  const Tensor unit = eye(parameters.size(), DType::float64);
  for (double damping = 1e-3; damping < 1e6;) {
    const Tensor slopes = jacobian(residuals, parameters);
    const Tensor lengths = norm(slopes, 0);
    const Tensor step = linalg::lstsq(concat({slopes / lengths, std::sqrt(damping) * unit}, 0),
                                      concat({-residuals(parameters), zeros_like(parameters)}, 0));
    const Tensor tried = parameters + step / lengths;
    const bool improves = cost(tried) < cost(parameters);
    if (improves) parameters = tried;
    damping = improves ? std::max(damping / 10, 1e-30) : damping * 10;
  }
  return parameters;
}

Tensor standard_deviations(const Function& residuals, const Tensor& parameters) {
  const Tensor errors = residuals(parameters);
  const Tensor variance = sum(square(errors)) / (errors.size() - parameters.size());
  return sqrt(variance) * norm(linalg::inverse(linalg::qr(jacobian(residuals, parameters)).r), 1);
}

}  // namespace

int main() {
  const Tensor pressure = tensor<double>(
      {77.6, 114.9, 141.1, 190.8, 239.9, 289.0, 332.8, 378.4, 434.8, 477.3, 536.8, 593.1, 689.1, 760.0});
  const Tensor volume = tensor<double>(
      {10.07, 14.73, 17.94, 23.93, 29.61, 35.18, 40.02, 44.82, 50.76, 55.05, 61.01, 66.40, 75.47, 81.78});
  const Tensor certified = tensor<double>({2.3894212918e2, 5.5015643181e-4, 2.7070075241, 7.2668688436e-6});
  const Function residuals = [&](const Tensor& b) { return -b[0] * expm1(-b[1] * pressure) - volume; };

  bool agrees = true;
  for (const Tensor& start : unstack(tensor<double>({{500, 1e-4}, {250, 5e-4}}))) {
    const Tensor b = fit(residuals, start);
    const auto error =
        max(abs(concat({b, standard_deviations(residuals, b)}, 0) / certified - 1)).item<double>();
    fmt::print("b1 = {:.10e}, b2 = {:.10e}: within {:.0e} of the certified values\n", b[0].item<double>(),
               b[1].item<double>(), error);
    agrees = agrees && error < 1e-8;
  }
  return agrees ? 0 : 1;
}
