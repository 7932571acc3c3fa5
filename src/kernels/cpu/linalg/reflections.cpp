#include "kernels/cpu/linalg/reflections.h"

#include <cmath>

namespace tape::detail::cpu {
namespace {

using Rows = Submatrix<double>;

// Shorter rows are not worth a call.
constexpr std::int64_t least_vector_row = 8;

double row_dot(const double* a, const double* b, std::int64_t count) {
  if (count >= least_vector_row) return simd().orthogonal_loops().dot(a, b, count);
  double total = 0;
  for (std::int64_t i = 0; i < count; ++i) total += a[i] * b[i];
  return total;
}

// Reflection i is I - weight n^T n, for row i of `normals`. That starts with i zeros and a 1.
class Reflections {
 public:
  Reflections(std::int64_t count, std::int64_t length, Workbench& bench)
      : normals_(bench.take(count, length)), weights_(bench.take(1, count).data) {}

  Rows normal(std::int64_t i) const { return normals_.row(i).from(0, i); }
  double weight(std::int64_t i) const { return weights_[i]; }

  // Makes reflection i from the vector that normal(i) holds, which it takes to a multiple of its first axis.
  // Returns that multiple.
  double make(std::int64_t i) const {
    std::fill_n(&normals_(i, 0), i, 0.0);
    double* const x = normal(i).data;
    const std::int64_t count = normals_.columns - i;
    double tail = row_dot(x + 1, x + 1, count - 1);
    double unit = 1;
    if (x[0] * x[0] + tail < 0x1p-900) {
      unit = 0x1p-600;
      for (std::int64_t j = 0; j < count; ++j) x[j] /= unit;
      tail = row_dot(x + 1, x + 1, count - 1);
    }
    const double head = std::exchange(x[0], 1);
    weights_[i] = 0;
    if (tail == 0) return head * unit;
    const double image = -std::copysign(std::sqrt(head * head + tail), head);
    weights_[i] = (image - head) / image;
    const double scale = 1 / (head - image);
    for (std::int64_t j = 1; j < count; ++j) x[j] *= scale;
    return image * unit;
  }

  // x has the columns from i on.
  void apply(std::int64_t i, const Rows& x) const {
    const double* const n = normal(i).data;
    if (weights_[i] == 0) return;
    if (x.columns >= least_vector_row) {
      return parallel_for(x.rows, x.rows * x.columns, [&](std::int64_t first, std::int64_t last) {
        simd().orthogonal_loops().reflect(n, weights_[i], &x(first, 0), last - first, x.down, x.columns);
      });
    }
    for (std::int64_t row = 0; row < x.rows; ++row) {
      const double part = weights_[i] * row_dot(&x(row, 0), n, x.columns);
      for (std::int64_t j = 0; j < x.columns; ++j) x(row, j) -= part * n[j];
    }
  }

  // `count` of them from `first` on are I - n^T t n, for a triangular t. x has the columns from `first` on.
  void apply_together(std::int64_t first, std::int64_t count, bool backwards, const Rows& x,
                      Workbench bench) const {
    const Rows n = normals_.part(first, first, count, x.columns);
    const Rows gram = bench.take(count, count);
    const Rows t = bench.take(count, count);
    bench.multiply(n, n.transposed(), gram);
    fill_matrix(t, 0);
    for (std::int64_t j = 0; j < count; ++j) {
      for (std::int64_t i = 0; i < j; ++i)
        t(i, j) = -weights_[first + j] * row_dot(&t(i, i), &gram(j, i), j - i);
      t(j, j) = weights_[first + j];
    }
    const Rows along = bench.take(x.rows, count);
    const Rows parts = bench.take(x.rows, count);
    bench.multiply(x, n.transposed(), along);
    bench.multiply(along, backwards ? t.transposed() : t, parts);
    bench.subtract_product(parts, n, x);
  }

  // The first rows of their product, last to first. They leave the first `skipped` axes alone.
  void write_basis(const Rows& basis, std::int64_t skipped, const Workbench& bench) const {
    fill_matrix(basis, 0);
    for (std::int64_t i = 0; i < basis.rows; ++i) basis(i, i) = 1;
    const std::int64_t step = thresholds.reflections_at_once;
    for (std::int64_t last = normals_.rows; last > 0;) {
      const std::int64_t first = (last - 1) / step * step;
      if (basis.rows - skipped - first > step) {
        apply_together(first, last - first, true, basis.from(skipped + first, skipped + first), bench);
      } else {
        for (std::int64_t i = last; i-- > first;) apply(i, basis.from(skipped + i, skipped + i));
      }
      last = first;
    }
  }

 private:
  Rows normals_;
  double* weights_;
};

// A square matrix a - p^T q. Changes of rank one gather in p and q, and reach a as one product.
class DeferredMatrix {
 public:
  DeferredMatrix(const Rows& a, Workbench& bench)
      : a_(a),
        p_(bench.take(2 * std::min(a.rows, thresholds.reflections_at_once), a.rows)),
        q_(bench.take(p_.rows, a.rows)),
        weights_(bench.take(1, p_.rows)),
        bench_(bench) {}

  // The last elements of row i, or of column i, as many as `out` has.
  void read(std::int64_t i, bool column, const Rows& out) const {
    const std::int64_t first = a_.rows - out.columns;
    copy_matrix((column ? a_.transposed() : a_).row(i).from(0, first), out);
    const Rows weights = weights_.first(1, count_);
    copy_matrix((column ? q_ : p_).transposed().row(i), weights);
    bench_.subtract_product(weights, (column ? p_ : q_).part(0, first, count_, out.columns), out);
  }

  // out = scale x m, where m is the lower right corner of the matrix, or of its transpose, that fits.
  void multiply(const Rows& x, bool transposed, double scale, const Rows& out) const {
    const std::int64_t row = a_.rows - x.columns;
    const std::int64_t column = a_.rows - out.columns;
    const Rows weights = weights_.first(1, count_);
    bench_.multiply(x, (transposed ? a_.transposed() : a_).from(row, column), out);
    bench_.multiply(x, (transposed ? q_ : p_).part(0, row, count_, x.columns).transposed(), weights);
    bench_.subtract_product(weights, (transposed ? p_ : q_).part(0, column, count_, out.columns), out);
    for (std::int64_t j = 0; j < out.columns; ++j) out(0, j) *= scale;
  }

  // Subtracts p^T q from the lower right corner, outside which nothing is read from then on.
  void subtract(const Rows& p, const Rows& q) {
    const std::int64_t row = a_.rows - p.columns;
    const std::int64_t column = a_.rows - q.columns;
    std::copy_n(p.data, p.columns, &p_(count_, 0) + row);
    std::copy_n(q.data, q.columns, &q_(count_, 0) + column);
    if (++count_ < p_.rows) return;
    bench_.subtract_product(p_.from(0, row).transposed(), q_.from(0, column), a_.from(row, column));
    count_ = 0;
  }

 private:
  Rows a_, p_, q_, weights_;
  Workbench bench_;
  std::int64_t count_ = 0;
};

}  // namespace

std::int64_t reflection_memory(std::int64_t shorter, std::int64_t longer) {
  const std::int64_t group = std::min(shorter, thresholds.reflections_at_once);
  return shorter * (shorter + longer) + 6 * group * (longer + shorter) + 4 * (longer + shorter);
}

void reduce_to_triangle(const Rows& x, const Rows& basis, Workbench bench) {
  const std::int64_t count = basis.rows;
  const Reflections reflections(count, x.columns, bench);
  const std::int64_t step = thresholds.reflections_at_once;
  for (std::int64_t first = 0; first < count; first += step) {
    const std::int64_t last = std::min(first + step, count);
    const std::int64_t one_by_one = x.rows - last < step ? x.rows : last;
    for (std::int64_t i = first; i < last; ++i) {
      std::copy_n(&x(i, i), x.columns - i, reflections.normal(i).data);
      std::fill_n(&x(i, i), x.columns - i, 0.0);
      x(i, i) = reflections.make(i);
      reflections.apply(i, x.part(i + 1, i, one_by_one - i - 1, x.columns - i));
    }
    if (one_by_one < x.rows)
      reflections.apply_together(first, last - first, false, x.from(last, first), bench);
  }
  reflections.write_basis(basis, 0, bench);
}

void reduce_to_tridiagonal(const Rows& a, Band t, const Rows& basis, Workbench bench) {
  const std::int64_t n = a.rows;
  const Reflections reflections(n - 1, n - 1, bench);
  const Rows line = bench.take(1, n);
  DeferredMatrix rest(a, bench);
  for (std::int64_t i = 0; i < n; ++i) {
    rest.read(i, false, line.from(0, i));
    t.diagonal[i] = line(0, i);
    if (i + 1 == n) break;
    const Rows normal = reflections.normal(i);
    const Rows change = line.from(0, i + 1);
    std::copy_n(change.data, change.columns, normal.data);
    t.beside[i] = reflections.make(i);
    const double weight = reflections.weight(i);
    if (weight == 0) continue;
    rest.multiply(normal, true, weight, change);
    const double overlap = weight / 2 * row_dot(change.data, normal.data, normal.columns);
    for (std::int64_t j = 0; j < normal.columns; ++j) change(0, j) -= overlap * normal(0, j);
    rest.subtract(normal, change);
    rest.subtract(change, normal);
  }
  reflections.write_basis(basis, 1, bench);
}

void reduce_to_bidiagonal(const Rows& a, Band b, const Rows& left, const Rows& right, Workbench bench) {
  const std::int64_t n = a.rows;
  const Reflections of_columns(n, n, bench);
  const Reflections of_rows(n - 1, n - 1, bench);
  const Rows line = bench.take(1, n);
  DeferredMatrix rest(a, bench);
  for (std::int64_t i = 0; i < n; ++i) {
    rest.read(i, true, of_columns.normal(i));
    b.diagonal[i] = of_columns.make(i);
    if (i + 1 == n) break;
    const Rows change = line.from(0, i + 1);
    if (of_columns.weight(i) != 0) {
      rest.multiply(of_columns.normal(i), false, of_columns.weight(i), change);
      rest.subtract(of_columns.normal(i), change);
    }
    rest.read(i, false, of_rows.normal(i));
    b.beside[i] = of_rows.make(i);
    if (of_rows.weight(i) != 0) {
      rest.multiply(of_rows.normal(i), true, of_rows.weight(i), change);
      rest.subtract(change, of_rows.normal(i));
    }
  }
  of_columns.write_basis(left, 0, bench);
  of_rows.write_basis(right, 1, bench);
}

}  // namespace tape::detail::cpu
