// The decompositions with orthogonal factors. An output that no gradient reaches adds no term to its rule.
#include "ops/linalg/matrices.h"

namespace tape {
namespace detail {
namespace {

void add_defined(Tensor& total, Tensor term) {
  total = total.defined() ? std::move(total) + std::move(term) : std::move(term);
}

Tensor twice_skew_part(const Tensor& a) { return a - transposed(a); }

// How far apart rounding may put values that are equal, as [..., 1, 1]. float32 is factored in float64, so
// it has only the rounding of its elements.
Tensor rounding_of(const Tensor& values) {
  const double units = 8 + (values.dtype() == DType::float64 ? static_cast<double>(values.dim(-1)) : 0);
  return per_matrix(max(abs(stop_gradient(values)), -1)) * (units * epsilon_of(values.dtype()));
}

// x / gaps, and 0 across a gap that is only rounding: the basis there is held fixed.
Tensor across(const Tensor& x, const Tensor& gaps, const Tensor& rounding) {
  return chain_divide(x, where(abs(gaps) <= rounding, unbounded, gaps));
}

struct OrthogonalFactors {
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr auto batch = batch_as_leading_axis;
};

struct QrFactors : OrthogonalFactors {
  static constexpr const char* name = "qr";
  static constexpr Saves saves = saves_output;

  static Specs infer(Inputs in) {
    const std::int64_t m = in[0].shape[-2];
    const std::int64_t n = in[0].shape[-1];
    return {with_batch_of(in[0], {m, std::min(m, n)}), with_batch_of(in[0], {std::min(m, n), n})};
  }
  static void compute(Backend& /*backend*/, Inputs in, Views out) {
    if (in[0].size > 0) linear_algebra_for(in[0].device).qr(in[0], *out[0], *out[1]);
  }
  // A wide matrix's first columns decide q, and the others are only turned by it.
  static void vjp(Pullback& pull) {
    const Tensor& q = pull.output(0);
    const Tensor& r = pull.output(1);
    const Tensor of_q = pull.take_gradient(0);
    const Tensor of_r = pull.take_gradient(1);
    const std::int64_t k = r.dim(-2);
    Tensor turn;
    if (of_r.defined()) turn = full_matmul(r, transposed(of_r));
    if (of_q.defined()) add_defined(turn, -full_matmul(transposed(of_q), q));
    Tensor inner = tril(twice_skew_part(turn), -1);
    if (of_q.defined() && q.dim(-2) > k) inner = std::move(inner) - full_matmul(transposed(q), of_q);
    inner = full_matmul(q, inner);
    if (of_q.defined() && q.dim(-2) > k) inner = std::move(inner) + of_q;
    Tensor gradient =
        transposed(solve_triangle(slice(r, -1, 0, k), linalg::Triangle::upper, transposed(inner)));
    if (r.dim(-1) > k)
      gradient = concat({gradient, filled(with_batch_of(spec_of(r), {k, r.dim(-1) - k}), 0)}, -1);
    if (of_r.defined()) gradient = std::move(gradient) + full_matmul(q, of_r);
    pull.add(0, std::move(gradient));
  }
};

struct EighFactors : OrthogonalFactors {
  static constexpr const char* name = "eigh";
  static constexpr Saves saves = saves_output;

  static Specs infer(Inputs in) { return {with_batch_of(in[0], {in[0].shape[-1]}), in[0]}; }
  static void compute(Backend& /*backend*/, Inputs in, Views out) {
    if (in[0].size > 0) linear_algebra_for(in[0].device).eigh(in[0], *out[0], *out[1]);
  }
  static void vjp(Pullback& pull) {
    const Tensor& values = pull.output(0);
    const Tensor& vectors = pull.output(1);
    Tensor left;
    if (const Tensor g = pull.take_gradient(0); g.defined()) left = vectors * as_row(g);
    if (const Tensor g = pull.take_gradient(1); g.defined()) {
      const Tensor turn = twice_skew_part(full_matmul(transposed(vectors), g)) * 0.5;
      add_defined(
          left, full_matmul(vectors, across(turn, as_row(values) - as_column(values), rounding_of(values))));
    }
    pull.add(0, symmetric_part(full_matmul(left, transposed(vectors))));
  }
};

struct SvdFactors : OrthogonalFactors {
  static constexpr const char* name = "svd";
  static constexpr Saves saves = saves_output;

  static Specs infer(Inputs in) {
    const std::int64_t m = in[0].shape[-2];
    const std::int64_t n = in[0].shape[-1];
    const std::int64_t k = std::min(m, n);
    return {with_batch_of(in[0], {m, k}), with_batch_of(in[0], {k}), with_batch_of(in[0], {k, n})};
  }
  static void compute(Backend& /*backend*/, Inputs in, Views out) {
    if (in[0].size > 0) linear_algebra_for(in[0].device).svd(in[0], *out[0], *out[1], *out[2]);
  }
  static void vjp(Pullback& pull) {
    const Tensor& u = pull.output(0);
    const Tensor& s = pull.output(1);
    const Tensor v = transposed(pull.output(2));
    if (const Tensor g = pull.take_gradient(1); g.defined())
      pull.add(0, full_matmul(u * as_row(g), transposed(v)));
    const Tensor of_u = pull.take_gradient(0);
    const Tensor of_vt = pull.take_gradient(2);
    if (!of_u.defined() && !of_vt.defined()) return;
    const Tensor rounding = rounding_of(s);
    // Gives how the vectors turn among themselves, and adds what takes them out of their span.
    const auto turn_of = [&](const Tensor& vectors, const Tensor& g, bool left) {
      if (!g.defined()) return filled(with_batch_of(spec_of(u), {s.dim(-1), s.dim(-1)}), 0);
      const Tensor within = full_matmul(transposed(vectors), g);
      if (vectors.dim(-2) > vectors.dim(-1)) {
        const Tensor outside = across(g - full_matmul(vectors, within), as_row(s), rounding);
        pull.add(0, left ? full_matmul(outside, transposed(v)) : full_matmul(u, transposed(outside)));
      }
      return twice_skew_part(within) * 0.5;
    };
    const Tensor left = turn_of(u, of_u, true);
    const Tensor right = turn_of(v, of_vt.defined() ? transposed(of_vt) : of_vt, false);
    // Only a turn of both sides together meets the gaps, so u v^T has its gradient at repeated values.
    const Tensor inner = across(left + right, as_row(s) - as_column(s), rounding) +
                         across(left - right, as_row(s) + as_column(s), rounding);
    pull.add(0, full_matmul(full_matmul(u, inner), transposed(v)));
  }
};

}  // namespace
}  // namespace detail

linalg::Qr linalg::qr(Operand a) {
  using namespace detail;
  const Call call(QrFactors::name, a);
  TensorList parts = apply_to_matrices(QrFactors{}, {float_matrices(a)});
  return {std::move(parts[0]), call.result(std::move(parts[1]))};
}

linalg::Eigh linalg::eigh(Operand a) {
  using namespace detail;
  const Call call(EighFactors::name, a);
  TensorList parts = apply_to_matrices(EighFactors{}, {square_float_matrices(a)});
  return {call.result(std::move(parts[0])), std::move(parts[1])};
}

linalg::Svd linalg::svd(Operand a) {
  using namespace detail;
  const Call call(SvdFactors::name, a);
  TensorList parts = apply_to_matrices(SvdFactors{}, {float_matrices(a)});
  return {std::move(parts[0]), call.result(std::move(parts[1])), std::move(parts[2])};
}

}  // namespace tape
