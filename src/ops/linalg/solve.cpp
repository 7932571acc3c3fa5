// Linear systems. Each op takes b first, then a, and then whatever factors of a it works with. Those are
// constants, and a rule solves with them again, so no derivative factors anything anew.
#include "ops/linalg/matrices.h"

namespace tape {
namespace detail {
namespace {

using linalg::Triangle;

constexpr Saves saves_system{.inputs = ~input_bit(0), .output = true};

TensorSpec solution_spec(const TensorSpec& a, const TensorSpec& b) {
  const Shape batch = broadcast_shapes(batch_shape(a), batch_shape(b));
  return b.with(joined(dims_of(batch), {a.shape[-1], b.shape[-1]}));
}

// Right-hand sides that share one matrix become the columns of one system.
template <class Solver>
Tensor solved_together(const Tensor& a, const Tensor& b, const Solver& solver) {
  if (a.rank() > 2 || b.rank() == 2) return solver(b);
  const Tensor rows_first = move_axes(b, b.rank() - 2, 0);
  const Tensor x = solver(reshape(rows_first, {b.dim(-2), extent_product(rows_first.shape(), 1, b.rank())}));
  return move_axes(reshape(x, with_extent(rows_first.shape(), 0, x.dim(0))), 0, b.rank() - 2);
}

template <class Op>
Tensor batch_system(const Op& op, Batch& system) {
  for (std::size_t i = 1; i < system.input_count(); ++i) {
    if (system.is_mapped(i) || system[i].rank() > 2) return batch_broadcast_matrices(system);
  }
  return solved_together(system[1], Tensor(system[0]), [&](const Tensor& columns) {
    system.replace(0, columns);
    return system.run(op);
  });
}

struct SolveTriangular {
  static constexpr const char* name = "solve_triangular";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_system;
  bool upper, checks;

  void attributes(AttributeList& list) const { list("upper", upper)("checks", checks); }
  Structure structure() const { return checking_if(checks); }
  static TensorSpec infer(Inputs in) { return solution_spec(in[1], in[0]); }
  void compute(Backend& /*backend*/, Inputs in, const View& out) const {
    if (out.size > 0) linear_algebra_for(out.device).solve_triangular(in[1], upper, checks, in[0], out);
  }
  Tensor batch(Batch& system) const { return batch_system(*this, system); }
  void vjp(Pullback& pull) const {
    Tensor y = solve_triangle(transposed(pull.input(1)), upper ? Triangle::lower : Triangle::upper,
                              pull.take_gradient());
    if (pull.needs(1))
      pull.add_broadcast(1, (upper ? triu : tril)(full_matmul(-y, transposed(pull.output())), 0));
    if (pull.needs(0)) pull.add_broadcast(0, std::move(y));
  }
};

struct LuFactors {
  static constexpr const char* name = "lu";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  OnFailure on_failure;

  void attributes(AttributeList& list) const {
    list.choice("on_failure", on_failure, {"raise", "give_nan", "go_on"});
  }
  Structure structure() const { return checking_if(on_failure == OnFailure::raise); }
  static Specs infer(Inputs in) {
    return {in[0], with_batch_of(in[0], {1, in[0].shape[-1]}).with(DType::int32)};
  }
  void compute(Backend& /*backend*/, Inputs in, Views out) const {
    if (in[0].size > 0) linear_algebra_for(in[0].device).lu(in[0], on_failure, *out[0], *out[1]);
  }
  static constexpr auto batch = batch_as_leading_axis;
};

struct SolveFactored {
  static constexpr const char* name = "solve";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_system;
  bool transposes;

  void attributes(AttributeList& list) const { list("transposes", transposes); }
  static TensorSpec infer(Inputs in) { return solution_spec(in[1], in[0]); }
  void compute(Backend& /*backend*/, Inputs in, const View& out) const {
    if (out.size > 0) linear_algebra_for(out.device).solve_factored(in[2], in[3], transposes, in[0], out);
  }
  Tensor batch(Batch& system) const { return batch_system(*this, system); }
  void vjp(Pullback& pull) const {
    Tensor y =
        solve_factored({pull.input(1), pull.input(2), pull.input(3)}, pull.take_gradient(), !transposes);
    const Tensor& x = pull.output();
    if (pull.needs(1))
      pull.add_broadcast(1, transposes ? full_matmul(x, transposed(-y)) : full_matmul(-y, transposed(x)));
    if (pull.needs(0)) pull.add_broadcast(0, std::move(y));
  }
};

// The pseudo-inverse of `matrices`, which is right diag(weights) left^T.
struct PseudoInverse {
  Tensor matrices, left, weights, right;

  PseudoInverse of_transposes() const { return {transposed(matrices), right, weights, left}; }
  Tensor times(const Tensor& b) const;
};

struct LeastSquares {
  static constexpr const char* name = "lstsq";
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_everything;

  static TensorSpec infer(Inputs in) { return solution_spec(in[1], in[0]); }
  static Tensor evaluate(Inputs in) {
    return full_matmul(in.tensor(4), in.tensor(3) * full_matmul(transposed(in.tensor(2)), in.tensor(0)));
  }
  Tensor batch(Batch& system) const { return batch_system(*this, system); }
  // Golub and Pereyra's derivative, which holds the rank fixed.
  static void vjp(Pullback& pull) {
    const Tensor& a = pull.input(1);
    const PseudoInverse inverse{a, pull.input(2), pull.input(3), pull.input(4)};
    const Tensor g = pull.take_gradient();
    Tensor y = inverse.of_transposes().times(g);
    if (pull.needs(1)) {
      const Tensor& x = pull.output();
      const Tensor residual = pull.input(0) - full_matmul(a, x);
      const Tensor in_null_space = g - full_matmul(transposed(a), y);
      pull.add_broadcast(1, full_matmul(residual, transposed(inverse.times(y))) -
                                full_matmul(y, transposed(x)) +
                                full_matmul(inverse.of_transposes().times(x), transposed(in_null_space)));
    }
    if (pull.needs(0)) pull.add_broadcast(0, std::move(y));
  }
};

Tensor PseudoInverse::times(const Tensor& b) const {
  return solved_together(matrices, b, [&](const Tensor& columns) {
    return apply(LeastSquares{}, columns, matrices, left, weights, right);
  });
}

PseudoInverse pseudo_inverse(const Tensor& a) {
  const auto [u, s, vt] = linalg::svd(stop_gradient(a));
  const double noise = epsilon_of(a.dtype()) * static_cast<double>(std::max(a.dim(-2), a.dim(-1)));
  const Tensor lost = s <= noise * slice(s, -1, 0, 1);
  return {a, u, as_column(where(lost, 0, 1 / s)), transposed(vt)};
}

// Checks a public call's operands, and gives b to the solver as matrices.
template <class Solver>
Tensor solve_for(const Tensor& (*checked_matrices)(Operand&), Operand& left, Operand& b,
                 const Solver& solver) {
  const Tensor& right = tensor_of(b);
  require_same_dtype(spec_of(tensor_of(left)), spec_of(right));
  const Tensor& a = checked_matrices(left);
  const bool is_vector = right.rank() == 1;
  if (right.rank() == 0 || right.dim(is_vector ? 0 : -2) != a.dim(-2)) {
    fail("shapes {} and {} do not make a system: b needs {} rows, and is a vector only if it has one axis",
         a.shape(), right.shape(), a.dim(-2));
  }
  if (is_vector) return squeeze(solver(as_column(right)), -1);
  solution_spec(spec_of(a), spec_of(right));
  return solver(right);
}

Tensor solve_triangle_as(const SolveTriangular& op, const Tensor& a, const Tensor& b) {
  return solved_together(a, b, [&](const Tensor& columns) { return apply(op, columns, a); });
}

OnFailure failure_under(linalg::Options options) {
  return options.check ? OnFailure::raise : OnFailure::give_nan;
}

}  // namespace

Factored lu_factored(const Tensor& a, OnFailure on_failure) {
  TensorList parts = apply_to_matrices(LuFactors{on_failure}, {a});
  return {a, std::move(parts[0]), std::move(parts[1])};
}

Tensor solve_factored(const Factored& a, const Tensor& b, bool transposes) {
  return solved_together(a.matrices, b, [&](const Tensor& columns) {
    return apply(SolveFactored{transposes}, columns, a.matrices, a.factors, a.pivots);
  });
}

Tensor solve_triangle(const Tensor& a, Triangle triangle, const Tensor& b) {
  return solve_triangle_as({triangle == Triangle::upper, false}, a, b);
}

}  // namespace detail

Tensor linalg::solve_triangular(Operand a, Operand b, Triangle triangle) {
  using namespace detail;
  const Call call(SolveTriangular::name, a, b);
  const Tensor& matrices = tensor_of(a);
  return call.result(solve_for(square_float_matrices, a, b, [&](const Tensor& right) {
    return solve_triangle_as({triangle == Triangle::upper, true}, matrices, right);
  }));
}

Tensor linalg::solve(Operand a, Operand b, Options options) {
  using namespace detail;
  const Call call(SolveFactored::name, a, b);
  const Tensor& matrices = tensor_of(a);
  return call.result(solve_for(square_float_matrices, a, b, [&](const Tensor& right) {
    return solve_factored(lu_factored(matrices, failure_under(options)), right, false);
  }));
}

Tensor linalg::lstsq(Operand a, Operand b) {
  using namespace detail;
  const Call call(LeastSquares::name, a, b);
  const Tensor& matrices = tensor_of(a);
  return call.result(solve_for(float_matrices, a, b,
                               [&](const Tensor& right) { return pseudo_inverse(matrices).times(right); }));
}

Tensor linalg::inverse(Operand a, Options options) {
  using namespace detail;
  const Call call("inverse", a);
  const Tensor& matrices = square_float_matrices(a);
  return call.result(
      solve_factored(lu_factored(matrices, failure_under(options)), identity_like(matrices), false));
}

}  // namespace tape
