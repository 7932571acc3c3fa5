// A determinant is a polynomial, so it has every derivative at singular matrices too. No rule of det inverts
// a matrix that may be one.
#include "ops/linalg/matrices.h"

namespace tape {
namespace detail {
namespace {

// Inputs: the matrices, their factors and their pivots.
struct Determinant {
  static constexpr const char* name = "det";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves{.inputs = input_bit(0)};

  static TensorSpec infer(Inputs in) { return with_batch_of(in[0], {}); }
  static void compute(Backend& /*backend*/, Inputs in, const View& out) {
    if (out.size > 0) linear_algebra_for(out.device).determinant(in[1], in[2], std::array{&out});
  }
  static constexpr auto batch = batch_as_leading_axis;
  static void vjp(Pullback& pull);
};

struct LogDeterminant {
  static constexpr const char* name = "slogdet";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_inputs;

  static Specs infer(Inputs in) { return {with_batch_of(in[0], {}), with_batch_of(in[0], {})}; }
  static void compute(Backend& /*backend*/, Inputs in, Views out) {
    if (out[0]->size > 0) linear_algebra_for(in[0].device).determinant(in[1], in[2], out);
  }
  static constexpr auto batch = batch_as_leading_axis;
  static void vjp(Pullback& pull) {
    const Tensor g = pull.take_gradient(1);
    if (!g.defined()) return;
    const Factored a{pull.input(0), pull.input(1), pull.input(2)};
    pull.add(0, chain(per_matrix(g), solve_factored(a, identity_like(a.matrices), true)));
  }
};

// Between a matrix's singular vectors, its minors are products of its singular values.
class SingularFrame {
 public:
  explicit SingularFrame(const Tensor& a) : parts_(linalg::svd(a)) {}

  Tensor into(const Tensor& x) const {
    return full_matmul(full_matmul(transposed(parts_.u), x), transposed(parts_.vt));
  }
  Tensor out_of(const Tensor& cofactors) const {
    const Tensor orientation = linalg::slogdet(parts_.u).sign * linalg::slogdet(parts_.vt).sign;
    return full_matmul(full_matmul(parts_.u, per_matrix(orientation) * cofactors), parts_.vt);
  }
  // At [i, j], the product of all but values i and j. It is taken in logs, so that it stays in range.
  Tensor minors() const {
    const Tensor& s = parts_.s;
    const Tensor diagonal = on_diagonal(s.dim(-1), s.device());
    const auto sum_of_others = [&](const Tensor& terms) {
      return per_matrix(sum(terms, -1)) - as_column(terms) - where(diagonal, 0, as_row(terms));
    };
    const Tensor logs = log(cast(where(s == 0, 1, s), DType::float64));
    return cast(where(sum_of_others(cast(s == 0, DType::int32)) > 0, 0, exp(sum_of_others(logs))), s.dtype());
  }

 private:
  linalg::Svd parts_;
};

// How the cofactors of the first input change along the second. It is symmetric in that direction and its
// gradient.
struct CofactorsGrad {
  static constexpr const char* name = "cofactors_grad";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_inputs;

  static TensorSpec infer(Inputs in) { return in[0]; }
  static Tensor evaluate(Inputs in) {
    const SingularFrame frame(in.tensor(0));
    const Tensor direction = frame.into(in.tensor(1));
    const Tensor minors = where(on_diagonal(in[0].shape[-1], in[0].device), 0, frame.minors());
    return frame.out_of(linalg::diag(sum(minors * as_row(linalg::diagonal(direction)), -1)) -
                        minors * transposed(direction));
  }
  static constexpr auto batch = batch_as_leading_axis;
  static void vjp(Pullback& pull) {
    const Tensor g = pull.take_gradient();
    const Tensor& a = pull.input(0);
    if (pull.needs(1)) pull.add(1, apply(CofactorsGrad{}, a, g));
    if (!pull.needs(0)) return;
    // A determinant is linear in each row, so its slope along g is a sum of n, each with one row from g.
    const Tensor own_row = as_column(on_diagonal(a.dim(-1), a.device()));
    const Tensor terms = apply(CofactorsGrad{}, where(own_row, expand_dims(g, -3), expand_dims(a, -3)),
                               where(own_row, 0, expand_dims(pull.input(1), -3)));
    pull.add(0, sum(where(own_row, 0, terms), -3));
  }
};

struct Cofactors {
  static constexpr const char* name = "cofactors";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_inputs;

  static Structure structure() { return reading_on_host(); }
  static TensorSpec infer(Inputs in) { return in[0]; }
  // From one factorisation, det(a) a^-T is accurate however ill-conditioned a is, if both stay in range.
  static Tensor evaluate(Inputs in) {
    const Factored a = lu_factored(in.tensor(0), OnFailure::go_on);
    const Tensor det = per_matrix(apply(Determinant{}, a.matrices, a.factors, a.pivots));
    Tensor by_inverse = det * solve_factored(a, identity_like(a.matrices), true);
    const double least = det.dtype() == DType::float32 ? std::numeric_limits<float>::min()
                                                       : std::numeric_limits<double>::min();
    const Tensor in_range = all(is_finite(by_inverse), {-2, -1}, true) & (abs(det) >= least);
    if (all(in_range).item<bool>()) return by_inverse;
    const SingularFrame frame(a.matrices);
    return where(in_range, by_inverse, frame.out_of(linalg::diag(linalg::diagonal(frame.minors()))));
  }
  static constexpr auto batch = batch_as_leading_axis;
  static void vjp(Pullback& pull) {
    pull.add(0, apply(CofactorsGrad{}, pull.input(0), pull.take_gradient()));
  }
};

// Up to 3 x 3 they are written out, in ops that fuse.
Tensor cofactors_of(const Tensor& a) {
  if (a.dim(-1) < 2) return filled(spec_of(a), 1);
  if (a.dim(-1) == 2) return flip(a, {-2, -1}) * (2 * identity_like(a) - 1);
  if (a.dim(-1) > 3) return apply(Cofactors{}, a);
  const Tensors rows = unstack(a, -2);
  return stack(
      {linalg::cross(rows[1], rows[2]), linalg::cross(rows[2], rows[0]), linalg::cross(rows[0], rows[1])},
      -2);
}

void Determinant::vjp(Pullback& pull) {
  pull.add(0, chain(per_matrix(pull.take_gradient()), cofactors_of(pull.input(0))));
}

}  // namespace
}  // namespace detail

Tensor linalg::det(Operand a) {
  using namespace detail;
  const Call call(Determinant::name, a);
  const auto [matrices, factors, pivots] = lu_factored(square_float_matrices(a), OnFailure::go_on);
  return call.result(apply(Determinant{}, matrices, factors, pivots));
}

linalg::Slogdet linalg::slogdet(Operand a) {
  using namespace detail;
  const Call call(LogDeterminant::name, a);
  const auto [matrices, factors, pivots] = lu_factored(square_float_matrices(a), OnFailure::go_on);
  TensorList parts = apply_to_matrices(LogDeterminant{}, {matrices, factors, pivots});
  return {std::move(parts[0]), call.result(std::move(parts[1]))};
}

}  // namespace tape
