// The innermost loops of the factorisations, between their products.
#include "kernels/cpu/simd/vector_math.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

// Calls body<vectors>(first, last_lanes) on strips that cover the columns: wide ones, then single registers.
template <class T, class Body>
void by_strips(std::int64_t columns, const Body& body) {
  constexpr int lanes = VectorMath<T>::lanes;
  constexpr int wide = 4;
  std::int64_t first = 0;
  for (; first + wide * lanes <= columns; first += wide * lanes)
    body(std::integral_constant<int, wide>(), first, std::integral_constant<int, lanes>());
  for (; first < columns; first += lanes)
    body(std::integral_constant<int, 1>(), first, std::min<std::int64_t>(lanes, columns - first));
}

template <class T>
void substitute_rows(const Substitution& system) {
  using Math = VectorMath<T>;
  const Substitution s = system;
  by_strips<T>(s.columns, [&](auto vectors, std::int64_t first, auto count) {
    T* const b = static_cast<T*>(s.b) + first;
    for (std::int64_t i = 0; i < s.order; ++i) {
      const T* row = static_cast<const T*>(s.t) + i * s.down;
      typename Math::V rest[vectors];
      for (int v = 0; v < vectors; ++v) rest[v] = Math::load(b + i * s.b_step + v * Math::lanes, count);
      for (std::int64_t j = 0; j < i; ++j) {
        for (int v = 0; v < vectors; ++v)
          rest[v] = Math::multiply_add(Math::all(-row[j * s.across]),
                                       Math::load(b + j * s.b_step + v * Math::lanes, count), rest[v]);
      }
      for (int v = 0; v < vectors; ++v)
        Math::store(b + i * s.b_step + v * Math::lanes,
                    s.unit_diagonal ? rest[v] : rest[v] / row[i * s.across], count);
    }
  });
}

using Doubles = VectorMath<double>;

Doubles::V scaled_plus(double a, Doubles::V b, Doubles::V c) {
  return Doubles::multiply_add(Doubles::all(a), b, c);
}

double dot_of_rows(const double* a, const double* b, std::int64_t columns) {
  Doubles::V sums[4] = {};
  by_strips<double>(columns, [&](auto vectors, std::int64_t first, auto count) {
    for (int v = 0; v < vectors; ++v)
      sums[v] += Doubles::load(a + first + v * Doubles::lanes, count) *
                 Doubles::load(b + first + v * Doubles::lanes, count);
  });
  const Doubles::V all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  double total = 0;
  for (int i = 0; i < Doubles::lanes; ++i) total += all[i];
  return total;
}

void reflect_rows(const double* normal, double weight, double* x, std::int64_t rows, std::int64_t row_step,
                  std::int64_t columns) {
  for (std::int64_t i = 0; i < rows; ++i) {
    double* const row = x + i * row_step;
    const double part = -weight * dot_of_rows(row, normal, columns);
    by_strips<double>(columns, [&](auto vectors, std::int64_t first, auto count) {
      for (std::int64_t at = first; at < first + vectors * Doubles::lanes; at += Doubles::lanes)
        Doubles::store(row + at,
                       scaled_plus(part, Doubles::load(normal + at, count), Doubles::load(row + at, count)),
                       count);
    });
  }
}

// The row that two rotations share stays in registers.
void rotate_rows(const Rotation* rotations, std::int64_t rotation_count, double* x, std::int64_t row_step,
                 std::int64_t columns) {
  by_strips<double>(columns, [=](auto vectors, std::int64_t first, auto count) {
    double* row = x + first;
    Doubles::V carried[vectors];
    for (int v = 0; v < vectors; ++v) carried[v] = Doubles::load(row + v * Doubles::lanes, count);
    for (std::int64_t i = 0; i < rotation_count; ++i, row += row_step) {
      const auto [cosine, sine] = rotations[i];
      for (int v = 0; v < vectors; ++v) {
        const Doubles::V next = Doubles::load(row + row_step + v * Doubles::lanes, count);
        Doubles::store(row + v * Doubles::lanes, scaled_plus(cosine, carried[v], sine * next), count);
        carried[v] = scaled_plus(-sine, carried[v], cosine * next);
      }
    }
    for (int v = 0; v < vectors; ++v) Doubles::store(row + v * Doubles::lanes, carried[v], count);
  });
}

}  // namespace

SubstitutionLoop find_substitution_loop(DType dtype) {
  return dtype == DType::float32 ? substitute_rows<float> : substitute_rows<double>;
}

const OrthogonalLoops& find_orthogonal_loops() {
  static constexpr OrthogonalLoops loops{dot_of_rows, reflect_rows, rotate_rows};
  return loops;
}

}  // namespace tape::detail::cpu::TAPE_SIMD
