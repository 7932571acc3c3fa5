// Triangular factors and solutions, in place. Each halves its matrix, so nearly all the work is in products.
#pragma once

#include <cmath>

#include "kernels/cpu/linalg/submatrix.h"

namespace tape::detail::cpu {

struct TriangleForm {
  bool upper;
  bool unit_diagonal = false;
};

// The first part is a whole number of plain triangles, which keeps the products' tiles full.
inline std::int64_t first_half(std::int64_t order, std::int64_t plain) {
  return divide_up(order / 2, plain) * plain;
}

template <class T>
void substitute(Submatrix<T> t, TriangleForm form, Submatrix<T> b) {
  const std::int64_t n = t.rows;
  if (form.upper) {
    t = {&t(n - 1, n - 1), n, n, -t.down, -t.across};
    b = {&b(n - 1, 0), n, b.columns, -b.down};
  }
  constexpr std::int64_t least_vector_columns = 4;
  if (b.columns >= least_vector_columns) {
    return simd().substitution_loop(sizeof(T) == 4 ? DType::float32 : DType::float64)(
        {t.data, t.down, t.across, n, form.unit_diagonal, b.data, b.down, b.columns});
  }
  for (std::int64_t i = 0; i < n; ++i) {
    for (std::int64_t column = 0; column < b.columns; ++column) {
      T rest = b(i, column);
      for (std::int64_t j = 0; j < i; ++j) rest -= t(i, j) * b(j, column);
      b(i, column) = form.unit_diagonal ? rest : rest / t(i, i);
    }
  }
}

template <class T>
void solve_by_halves(const Submatrix<T>& t, TriangleForm form, const Submatrix<T>& b,
                     const Workbench& bench) {
  if (t.rows <= thresholds.plain_triangle) return substitute(t, form, b);
  const std::int64_t half = first_half(t.rows, thresholds.plain_triangle);
  const std::int64_t early = form.upper ? half : 0;
  const std::int64_t late = form.upper ? 0 : half;
  const std::int64_t known = form.upper ? t.rows - half : half;
  const std::int64_t unknown = t.rows - known;
  const Submatrix<T> solved = b.part(early, 0, known, b.columns);
  const Submatrix<T> rest = b.part(late, 0, unknown, b.columns);
  solve_by_halves(t.part(early, early, known, known), form, solved, bench);
  bench.subtract_product(t.part(late, early, unknown, known), solved, rest);
  solve_by_halves(t.part(late, late, unknown, unknown), form, rest, bench);
}

// Replaces b with t^-1 b. Threads take bands of its columns, if there are enough.
template <class T>
void solve_in_place(const Submatrix<T>& t, TriangleForm form, const Submatrix<T>& b, const Workbench& bench) {
  constexpr std::int64_t band = 32;
  const std::int64_t bands = divide_up(b.columns, band);
  const std::int64_t work = bands > 1 ? product_work(t.rows * b.columns, t.rows) : 0;
  const std::int64_t parts = parallel_parts(bands, work);
  if (parts == 1) return solve_by_halves(t, form, b, bench);
  parallel_for(parts, work, [&](std::int64_t first_part, std::int64_t last_part) {
    const std::int64_t first = part_start(bands, parts, first_part) * band;
    const std::int64_t last = std::min(part_start(bands, parts, last_part) * band, b.columns);
    solve_by_halves(t, form, b.part(0, first, b.rows, last - first), bench.share(first_part, parts));
  });
}

// a -= x^T x, on and above the diagonal and a little below.
template <class T>
void subtract_gram(const Submatrix<T>& x, const Submatrix<T>& a, const Workbench& bench) {
  const std::int64_t plain = 6 * thresholds.plain_triangle;
  if (a.rows <= plain) return bench.subtract_product(x.transposed(), x, a);
  const std::int64_t half = first_half(a.rows, 2 * thresholds.plain_triangle);
  const Submatrix<T> left = x.first(x.rows, half);
  subtract_gram(left, a.first(half, half), bench);
  bench.subtract_product(left.transposed(), x.from(0, half), a.part(0, half, half, a.rows - half));
  subtract_gram(x.from(0, half), a.from(half, half), bench);
}

// Replaces a's upper triangle with the u of a = u^T u, if there is one. Past the plain order, the rows must
// have no gaps, and the other triangle is spoiled.
template <class T>
bool factor_definite(const Submatrix<T>& a, const Workbench& bench) {
  const std::int64_t n = a.rows;
  if (n > thresholds.plain_triangle) {
    const std::int64_t half = first_half(n, thresholds.plain_triangle);
    const Submatrix<T> beside = a.part(0, half, half, n - half);
    if (!factor_definite(a.first(half, half), bench)) return false;
    solve_in_place(a.first(half, half).transposed(), {.upper = false}, beside, bench);
    subtract_gram(beside, a.from(half, half), bench);
    return factor_definite(a.from(half, half), bench);
  }
  for (std::int64_t i = 0; i < n; ++i) {
    for (std::int64_t j = i; j < n; ++j) {
      T rest = a(i, j);
      for (std::int64_t k = 0; k < i; ++k) rest -= a(k, i) * a(k, j);
      if (j == i && !(rest > 0)) return false;
      a(i, j) = j == i ? std::sqrt(rest) : rest / a(i, i);
    }
  }
  return true;
}

// Eliminates below the diagonal in columns [first, last), and says whether no pivot was 0. Row i is swapped,
// whole, with row pivots[i].
template <class T>
bool factor_pivoted(const Submatrix<T>& a, std::int64_t first, std::int64_t last, std::int32_t* pivots,
                    const Workbench& bench) {
  if (last - first > thresholds.plain_pivot_columns) {
    const std::int64_t half = first_half(last - first, thresholds.plain_pivot_columns);
    const std::int64_t middle = first + half;
    const bool regular = factor_pivoted(a, first, middle, pivots, bench);
    const Submatrix<T> beside = a.part(first, middle, half, last - middle);
    solve_in_place(a.part(first, first, half, half), {.upper = false, .unit_diagonal = true}, beside, bench);
    bench.subtract_product(a.part(middle, first, a.rows - middle, half), beside,
                           a.part(middle, middle, a.rows - middle, last - middle));
    return factor_pivoted(a, middle, last, pivots, bench) && regular;
  }
  bool regular = true;
  for (std::int64_t k = first; k < last; ++k) {
    std::int64_t best = k;
    T largest = std::abs(a(k, k));
    for (std::int64_t i = k + 1; i < a.rows; ++i) {
      const T size = std::abs(a(i, k));
      best = size > largest ? i : best;
      largest = size > largest ? size : largest;
    }
    pivots[k] = static_cast<std::int32_t>(best);
    swap_rows(a, k, best);
    regular = regular && largest != 0;
    const T* const pivot_row = &a(k, 0);
    for (std::int64_t i = k + 1; i < a.rows && largest != 0; ++i) {
      T* const row = &a(i, 0);
      const T factor = row[k] /= pivot_row[k];
      for (std::int64_t j = k + 1; j < last; ++j) row[j] -= factor * pivot_row[j];
    }
  }
  return regular;
}

}  // namespace tape::detail::cpu
