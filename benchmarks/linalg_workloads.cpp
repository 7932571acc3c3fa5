// Single calls of <tape/linalg.h> in float64, on many tiny matrices and on one large one. jax_science.py has
// the same ones.
#include <tape/linalg.h>

#include "science.h"

namespace bench {
namespace {

using namespace tape;

// Symmetric, and positive definite by a wide margin.
Tensor definite(std::int64_t count, std::int64_t n) {
  const Tensor a = wave({count, n, n}, 0.37);
  return a + transpose(a, {0, 2, 1}) + 2 * n * eye(n, DType::float64);
}

// The signs of vectors are each engine's own, so only the values are compared.
constexpr std::pair<const char*, Tensor (*)(const Tensor&)> calls[] = {
    {"cholesky", [](const Tensor& a) { return linalg::cholesky(a); }},
    {"solve", [](const Tensor& a) { return linalg::solve(a, slice(a, 2, 0, 1)); }},
    {"inverse", [](const Tensor& a) { return linalg::inverse(a); }},
    {"qr", [](const Tensor& a) { return linalg::diagonal(linalg::qr(a).r); }},
    {"eigh", [](const Tensor& a) { return linalg::eigh(a).values; }},
    {"svd", [](const Tensor& a) { return linalg::svd(a).s; }}};

struct Size {
  const char* name;
  std::int64_t count, order;
};

}  // namespace

std::vector<Workload> linalg_workloads() {
  std::vector<Workload> all;
  for (const auto& [name, call] : calls) {
    for (const Size size : {Size{"_3", 10000, 3}, Size{"_2000", 1, 2000}}) {
      const auto set_up = [call = call, size](Inputs& /*in*/, std::int64_t scale) {
        return step_for({[call](const Tensors& in) { return Tensors{call(in[0])}; },
                         {definite(size.count * scale, size.order)}});
      };
      all.push_back({std::string("linalg.") + name + size.name, set_up});
    }
  }
  return all;
}

}  // namespace bench
