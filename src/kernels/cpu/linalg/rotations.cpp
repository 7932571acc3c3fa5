#include "kernels/cpu/linalg/rotations.h"

#include <cmath>
#include <limits>

namespace tape::detail::cpu {
namespace {

constexpr double rounding_unit = std::numeric_limits<double>::epsilon();

// The rotation that takes (x, y) to (length, 0).
Rotation rotation_onto_axis(double x, double y, double& length) {
  const double squares = x * x + y * y;
  length = std::sqrt(squares);
  if (!(squares < 0x1p-900)) return {x / length, y / length};
  if (x == 0 && y == 0) return {1, 0};
  const Rotation scaled = rotation_onto_axis(x * 0x1p600, y * 0x1p600, length);
  length *= 0x1p-600;
  return scaled;
}

// Part of a band with no zero beside the diagonal, read from either end. It has `last` + 1 rows.
struct Stretch {
  double& diagonal(std::int64_t i) const { return band.diagonal[first + i * step]; }
  double& beside(std::int64_t i) const { return band.beside[first + i * step - (step < 0 ? 1 : 0)]; }

  Band band;
  std::int64_t first, step, last;
};

// Rotations of a basis wait here. Then a strip of its columns, which stays in the cache, takes many sweeps.
class PendingSweeps {
 public:
  PendingSweeps(const Submatrix<double>& basis, Workbench& bench)
      : basis_(basis),
        most_(most_sweeps(basis.rows)),
        sweeps_(bench.take<Stretch>(1, most_).data),
        rotations_(bench.take<Rotation>(most_, basis.rows)),
        strips_(bench.take(strip_count(basis.rows), basis.rows * thresholds.rotated_columns)) {}

  static std::int64_t memory(std::int64_t order) {
    constexpr std::int64_t per_sweep = sizeof(Stretch) / sizeof(double);
    return most_sweeps(order) * (per_sweep + 2 * order) +
           strip_count(order) * order * thresholds.rotated_columns;
  }

  // Where to write the rotations of a sweep along the stretch.
  Rotation* add(const Stretch& stretch) {
    if (count_ == most_) flush();
    sweeps_[count_] = stretch;
    return &rotations_(count_++, 0);
  }

  void flush() {
    strips_.rows == 0 ? rotate(basis_) : rotate_by_strips();
    count_ = 0;
  }

 private:
  static std::int64_t most_sweeps(std::int64_t order) { return std::min(order, thresholds.sweeps_at_once); }
  static std::int64_t strip_count(std::int64_t order) {
    return order > 2 * thresholds.rotated_columns ? std::min<std::int64_t>(num_threads(), order) : 0;
  }

  void rotate(const Submatrix<double>& x) const {
    const auto loop = simd().orthogonal_loops().rotate;
    for (std::int64_t i = 0; i < count_; ++i)
      loop(&rotations_(i, 0), sweeps_[i].last, &x(sweeps_[i].first, 0), sweeps_[i].step * x.down, x.columns);
  }

  void rotate_by_strips() const {
    const std::int64_t width = thresholds.rotated_columns;
    const std::int64_t strips = divide_up(basis_.columns, width);
    const std::int64_t work = basis_.rows * basis_.columns * count_;
    const std::int64_t parts = std::min(parallel_parts(strips, work), strips_.rows);
    parallel_for(parts, work, [&](std::int64_t first_part, std::int64_t last_part) {
      for (std::int64_t i = part_start(strips, parts, first_part); i < part_start(strips, parts, last_part);
           ++i) {
        const Submatrix<double> columns =
            basis_.part(0, i * width, basis_.rows, std::min(width, basis_.columns - i * width));
        const Submatrix<double> strip{&strips_(first_part, 0), columns.rows, columns.columns, width};
        copy_matrix(columns, strip);
        rotate(strip);
        copy_matrix(strip, columns);
      }
    });
  }

  Submatrix<double> basis_;
  std::int64_t most_, count_ = 0;
  Stretch* sweeps_;
  Submatrix<Rotation> rotations_;
  Submatrix<double> strips_;
};

// Sweeps the band's last stretch until there is none. Each is swept from its larger end, so that a graded
// matrix keeps its small values.
template <class Sweep>
bool sweep_until_diagonal(Band band, std::int64_t order, const Sweep& sweep) {
  double largest = std::abs(band.diagonal[order - 1]);
  for (std::int64_t i = 0; i + 1 < order; ++i)
    largest = std::max({largest, std::abs(band.diagonal[i]), std::abs(band.beside[i])});
  const double vanishing = largest * 0x1p-120;
  const auto splits_after = [&](std::int64_t i) {
    const double neighbours = std::abs(band.diagonal[i]) + std::abs(band.diagonal[i + 1]);
    if (std::abs(band.beside[i]) <= std::max(rounding_unit * neighbours, vanishing)) band.beside[i] = 0;
    return band.beside[i] == 0;
  };
  constexpr std::int64_t most_sweeps_a_value = 60;
  std::int64_t sweeps_left = most_sweeps_a_value * order;
  std::int64_t oriented_from = order;
  bool downwards = true;
  for (std::int64_t high = order - 1; high > 0;) {
    std::int64_t low = high;
    while (low > 0 && !splits_after(low - 1)) --low;
    if (low == high) {
      --high;
      continue;
    }
    if (high < oriented_from) downwards = std::abs(band.diagonal[low]) >= std::abs(band.diagonal[high]);
    oriented_from = low;
    if (sweeps_left-- == 0) return false;
    sweep(Stretch{band, downwards ? low : high, downwards ? 1 : -1, high - low});
  }
  return true;
}

// With Wilkinson's shift.
void sweep_tridiagonal(const Stretch t, Rotation* rotations) {
  const double half_gap = (t.diagonal(t.last - 1) - t.diagonal(t.last)) / 2;
  const double coupling = t.beside(t.last - 1);
  const double radius = std::sqrt(half_gap * half_gap + coupling * coupling);
  const double shift =
      t.diagonal(t.last) - coupling * (coupling / (half_gap + std::copysign(radius, half_gap)));
  double x = t.diagonal(0) - shift;
  double bulge = t.beside(0);
  for (std::int64_t i = 0; i < t.last; ++i) {
    double length = 0;
    const auto [c, s] = rotations[i] = rotation_onto_axis(x, bulge, length);
    if (i > 0) t.beside(i - 1) = length;
    const double mixed = s * (t.diagonal(i + 1) - t.diagonal(i)) + 2 * c * t.beside(i);
    t.diagonal(i) += s * mixed;
    t.diagonal(i + 1) -= s * mixed;
    x = t.beside(i) = c * mixed - t.beside(i);
    if (i + 1 < t.last) {
      bulge = s * t.beside(i + 1);
      t.beside(i + 1) *= c;
    }
  }
}

// Demmel and Kahan's sweep with no shift. It subtracts nothing, so it is safe beside tiny values and zeros.
void sweep_unshifted(const Stretch b, Rotation* left, Rotation* right) {
  Rotation of_columns{1, 0};
  Rotation of_rows{1, 0};
  for (std::int64_t i = 0; i < b.last; ++i) {
    double length = 0;
    right[i] = of_columns = rotation_onto_axis(b.diagonal(i) * of_columns.cosine, b.beside(i), length);
    if (i > 0) b.beside(i - 1) = of_rows.sine * length;
    left[i] = of_rows =
        rotation_onto_axis(of_rows.cosine * length, b.diagonal(i + 1) * of_columns.sine, b.diagonal(i));
  }
  const double rest = b.diagonal(b.last) * of_columns.cosine;
  b.diagonal(b.last) = rest * of_rows.cosine;
  b.beside(b.last - 1) = rest * of_rows.sine;
}

// Golub and Kahan's sweep, shifted by the smaller singular value of the last two rows.
void sweep_bidiagonal(const Stretch b, Rotation* left, Rotation* right) {
  double least = std::abs(b.diagonal(b.last));
  double most = least;
  for (std::int64_t i = 0; i < b.last; ++i) {
    least = std::min(least, std::abs(b.diagonal(i)));
    most = std::max({most, std::abs(b.diagonal(i)), std::abs(b.beside(i))});
  }
  if (least <= rounding_unit * most) return sweep_unshifted(b, left, right);
  const double f = std::abs(b.diagonal(b.last - 1));
  const double g = b.beside(b.last - 1);
  const double h = std::abs(b.diagonal(b.last));
  const double shift =
      2 * f * h / (std::sqrt((f + h) * (f + h) + g * g) + std::sqrt((f - h) * (f - h) + g * g));
  const double size = std::abs(b.diagonal(0));
  double x = (size - shift) / most * (size + shift);
  double bulge = b.diagonal(0) / most * b.beside(0);
  for (std::int64_t i = 0; i < b.last; ++i) {
    double length = 0;
    const auto [c, s] = right[i] = rotation_onto_axis(x, bulge, length);
    if (i > 0) b.beside(i - 1) = length;
    const double beside = c * b.beside(i) - s * b.diagonal(i);
    const double next = c * b.diagonal(i + 1);
    const auto [row_c, row_s] = left[i] =
        rotation_onto_axis(c * b.diagonal(i) + s * b.beside(i), s * b.diagonal(i + 1), b.diagonal(i));
    x = b.beside(i) = row_c * beside + row_s * next;
    b.diagonal(i + 1) = row_c * next - row_s * beside;
    if (i + 1 < b.last) {
      bulge = row_s * b.beside(i + 1);
      b.beside(i + 1) *= row_c;
    }
  }
}

// By selection, which moves each row at most once.
void sort_with_rows(double* values, bool descending, std::initializer_list<Submatrix<double>> bases) {
  const std::int64_t order = bases.begin()->rows;
  for (std::int64_t i = 0; i + 1 < order; ++i) {
    double* const next = descending ? std::max_element(values + i, values + order)
                                    : std::min_element(values + i, values + order);
    std::swap(values[i], *next);
    for (const Submatrix<double>& basis : bases) swap_rows(basis, i, next - values);
  }
}

}  // namespace

std::int64_t rotation_memory(std::int64_t order) { return 2 * PendingSweeps::memory(order); }

bool diagonalize_tridiagonal(Band t, const Submatrix<double>& basis, Workbench bench) {
  PendingSweeps pending(basis, bench);
  if (!sweep_until_diagonal(t, basis.rows,
                            [&](const Stretch& part) { sweep_tridiagonal(part, pending.add(part)); }))
    return false;
  pending.flush();
  sort_with_rows(t.diagonal, false, {basis});
  return true;
}

bool diagonalize_bidiagonal(Band b, const Submatrix<double>& left, const Submatrix<double>& right,
                            Workbench bench) {
  PendingSweeps of_left(left, bench);
  PendingSweeps of_right(right, bench);
  // Read from its far end, the matrix is that of the transpose.
  const auto sweep = [&](const Stretch& part) {
    part.step > 0 ? sweep_bidiagonal(part, of_left.add(part), of_right.add(part))
                  : sweep_bidiagonal(part, of_right.add(part), of_left.add(part));
  };
  if (!sweep_until_diagonal(b, left.rows, sweep)) return false;
  of_left.flush();
  of_right.flush();
  for (std::int64_t i = 0; i < left.rows; ++i) {
    for (std::int64_t j = 0; j < left.columns && b.diagonal[i] < 0; ++j) left(i, j) = -left(i, j);
    b.diagonal[i] = std::abs(b.diagonal[i]);
  }
  sort_with_rows(b.diagonal, true, {left, right});
  return true;
}

}  // namespace tape::detail::cpu
