// The matrix exponential, by scaling, a Taylor polynomial and squaring. All of it is done in float64, because
// each squaring doubles the error.
#include "ops/linalg/matrices.h"

namespace tape {
namespace detail {
namespace {

// a to a^4.
using MatrixPowers = std::array<Tensor, 4>;

MatrixPowers first_powers(const Tensor& a) {
  const Tensor second = full_matmul(a, a);
  return {a, second, full_matmul(second, a), full_matmul(second, second)};
}

Tensor one_norm(const Tensor& a) { return max(sum(abs(a), -2, true), -1, true); }

// How often each matrix must be halved to have a size of 1, as [..., 1, 1]. The size comes from powers, as in
// Al-Mohy and Higham (2009): the norm would halve a far from normal matrix until its diagonal is lost.
Tensor halvings_for(const MatrixPowers& powers) {
  const Tensor by_norm = log2(one_norm(powers[0]));
  const Tensor by_powers = maximum(log2(one_norm(powers[2])) / 3, log2(one_norm(powers[3])) / 4);
  const Tensor count = ceil(where(by_powers < by_norm, by_powers, by_norm));
  return where(count > 0, minimum(count, std::numeric_limits<double>::max_exponent), 0);
}

// exp(a) - I to degree 19, which at a size of 1 leaves less than rounding. It is Horner's rule in a^4.
Tensor taylor_change(const MatrixPowers& powers) {
  constexpr int degree = 19;
  std::array<double, degree + 1> coefficients = {1};
  for (int i = 1; i <= degree; ++i) coefficients[i] = coefficients[i - 1] / i;
  coefficients[0] = 0;
  const Tensor one = identity_like(powers[0]);
  Tensor total;
  for (int first = degree - 3; first >= 0; first -= 4) {
    total = total.defined() ? full_matmul(total, powers[3]) : Tensor();
    for (int i = 3; i >= 0; --i) {
      Tensor term = coefficients[first + i] * (i > 0 ? powers[i - 1] : one);
      total = total.defined() ? std::move(total) + std::move(term) : std::move(term);
    }
  }
  return total;
}

// Squares I + change as often as each matrix was halved. A 1 of the diagonal is kept apart while the change
// beside it is small, or rounding would lose the slow parts of a stiff matrix.
Tensor squared_up(Tensor change, const Tensor& halvings, int most) {
  Tensor apart = linalg::diagonal(identity_like(change));
  for (int done = 0; done < most; ++done) {
    const Tensor joining = where(abs(linalg::diagonal(change)) > 0.5, apart, 0);
    change = std::move(change) + linalg::diag(joining);
    apart = apart - joining;
    const Tensor squared = (as_row(apart) + as_column(apart)) * change + full_matmul(change, change);
    change = where(halvings > done, squared, change);
  }
  return std::move(change) + linalg::diag(apart);
}

Tensor exponential_slope(const Tensor& a, const Tensor& direction);

struct MatrixExponential {
  static constexpr const char* name = "expm";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_inputs;

  static Structure structure() { return reading_on_host(); }
  static TensorSpec infer(Inputs in) { return in[0]; }
  static Tensor evaluate(Inputs in) {
    if (in[0].size == 0) return allocate(in[0]);
    MatrixPowers powers = first_powers(cast(in.tensor(0), DType::float64));
    const Tensor halvings = halvings_for(powers);
    const auto most = static_cast<int>(max(halvings).item<double>());
    if (most > 0) powers = first_powers(powers[0] * pow(0.5, halvings));
    return cast(squared_up(taylor_change(powers), halvings, most), in[0].dtype);
  }
  static constexpr auto batch = batch_as_leading_axis;
  static void vjp(Pullback& pull) {
    pull.add(0, exponential_slope(transposed(pull.input(0)), pull.take_gradient()));
  }
  static Tensor jvp(const Tensor& tangent, const SavedValues& v) {
    return exponential_slope(v.input(0), tangent);
  }
};

// It is the upper right block of expm([a, direction; 0, a]). A large direction would only add squarings.
Tensor exponential_slope(const Tensor& a, const Tensor& direction) {
  const Tensor largest = max(abs(stop_gradient(direction)), {-2, -1}, true);
  const Tensor scale = where(largest > 0, largest, 1);
  const Tensor blocks =
      concat({concat({a, direction / scale}, -1), concat({filled(spec_of(a), 0), a}, -1)}, -2);
  const std::int64_t n = a.dim(-1);
  return slice(slice(apply(MatrixExponential{}, blocks), -2, 0, n), -1, n, 2 * n) * scale;
}

}  // namespace
}  // namespace detail

Tensor linalg::expm(Operand a) {
  using namespace detail;
  const Call call(MatrixExponential::name, a);
  return call.result(apply(MatrixExponential{}, square_float_matrices(a)));
}

}  // namespace tape
