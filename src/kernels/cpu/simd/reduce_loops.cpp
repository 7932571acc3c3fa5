// Floats are folded in one tree, however they lie: row i joins strand i % 16, the strands meet in halves, and
// the rows after the last whole 16 follow in turn. That vectorises both along a row and across columns.
#include <algorithm>

#include "kernels/common/element_ops.h"
#include "kernels/cpu/simd/registers.h"
#include "tape/core/thresholds.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <Reduction reduction, class T, bool multiplies = false>
class FloatFolder {
 public:
  static void fold(const Folded& x, void* results) {
    const Terms data = terms_of(x);
    auto* out = static_cast<double*>(results);
    const bool has_runs = x.columns == 1 && x.row_stride == 1;
    if (has_runs && (x.rows >= strands || x.matrices < pack || multiplies)) {
      fold_runs(x, out);
    } else if (has_runs) {
      fold_short_runs(x, out);
    } else {
      for (std::int64_t i = 0; i < x.matrices; ++i)
        fold_columns(data + i * x.matrix_stride, x.rows, x.row_stride, x.columns, out + i * x.columns);
    }
    if constexpr (reduction == Reduction::norm) take_roots(x, out);
  }

 private:
  static constexpr bool picks = reduction == Reduction::maximum || reduction == Reduction::minimum;
  using Narrow = std::conditional_t<std::same_as<T, double>, double, float>;
  using Total = std::conditional_t<picks, Narrow, double>;
  using Math = Registers<Total>;
  using V = typename Math::Value;
  static constexpr int strands = 16;
  // What one load gives: a register of T, in one or two of Total.
  static constexpr int pack = Registers<Narrow>::lanes;
  static constexpr int parts = pack / Math::lanes;
  static constexpr int packs = strands / pack;
  static constexpr int registers = strands / Math::lanes;
  // Totals are padded to whole packs.
  static constexpr std::int64_t capacity = usual_thresholds.reduced_columns;

  // A place in the data, and in the factors if there are any.
  struct Terms {
    const T *x, *factors;
    Terms operator+(std::int64_t offset) const {
      return {x + offset, multiplies ? factors + offset : nullptr};
    }
    Total operator[](std::int64_t i) const {
      if constexpr (multiplies) return x[i] * factors[i];
      return term<Total>(Registers<Narrow>::load_one(x + i));
    }
  };
  static Terms terms_of(const Folded& x) {
    return {static_cast<const T*>(x.data), static_cast<const T*>(x.factors)};
  }
  static auto products(const T* x, const T* factors, std::int64_t count) {
    return Registers<Narrow>::load(x, count) * Registers<Narrow>::load(factors, count);
  }

  template <class Value>
  static Value term(Value x) {
    return reduction == Reduction::norm ? x * x : x;
  }
  // A tie keeps the total. A NaN sets all its bits, and so stays.
  static V combine(V total, V x) {
    if constexpr (picks) {
      const V best = (reduction == Reduction::maximum ? x > total : x < total) ? x : total;
      return reinterpret_cast<V>(reinterpret_cast<typename Math::Mask>(best) | (x != x));
    } else if constexpr (reduction == Reduction::sum && parts == 2 && Math::fuses) {
      return Math::multiply_add(x, Math::all(1), total);  // the adders are busy with the conversions
    } else {
      return reduction == Reduction::product ? total * x : total + x;
    }
  }
  static Total combine(Total total, Total x) {
    if constexpr (picks) return combine(Math::all(total), Math::all(x))[0];
    return reduction == Reduction::product ? total * x : total + x;
  }
  // The square of a float32 is exact in a double, so fusing it changes no bit.
  static V with_term_of(V x, V total) {
    if constexpr (reduction == Reduction::norm && parts == 2) return Math::multiply_add(x, x, total);
    return combine(total, term(x));
  }
  static double result_of(Total total) {
    return picks && total != total ? std::numeric_limits<double>::quiet_NaN() : total;
  }

  // Calls body(part, values) for each register of a pack.
  template <class Body>
  static void with_terms(Terms at, std::int64_t count, const Body& body) {
    if constexpr (parts == 1) {
      body(0, multiplies ? products(at.x, at.factors, count) : Math::load(at.x, count));
    } else {
      using Floats = Registers<float>;
      const auto [low, high] = multiplies ? Floats::to_doubles(products(at.x, at.factors, count))
                                          : Floats::load_doubles(at.x, count);
      body(0, low);
      body(1, high);
    }
  }

  // Several runs at once keep the adders busy while each waits for its own totals.
  template <int ways>
  static void fold_runs_at_once(Terms x, std::int64_t count, std::int64_t stride, double* out) {
    V totals[ways][registers];
    const auto each_register = [&](Terms row, const auto& body) {
#pragma GCC unroll 8
      for (int i = 0; i < ways * packs; ++i) {
        with_terms(row + (i / packs * stride + i % packs * pack), pack,
                   [&](int part, V values) { body(totals[i / packs][i % packs * parts + part], values); });
      }
    };
    each_register(x, [](V& own, V values) { own = term(values); });
    std::int64_t done = strands;
    for (; done + strands <= count; done += strands)
      each_register(x + done, [](V& own, V values) { own = with_term_of(values, own); });
#pragma GCC unroll 2
    for (int way = 0; way < ways; ++way) {
#pragma GCC unroll 4
      for (int half = registers / 2; half > 0; half /= 2) {
#pragma GCC unroll 4
        for (int i = 0; i < half; ++i) totals[way][i] = combine(totals[way][i], totals[way][i + half]);
      }
      const Total total = Math::fold_lanes(totals[way][0], [](V a, V b) { return combine(a, b); });
      out[way] = result_after(total, x + way * stride, done, count);
    }
  }
  static double result_after(Total total, Terms x, std::int64_t first, std::int64_t last) {
    for (; first < last; ++first) total = combine(total, x[first]);
    return result_of(total);
  }

  [[gnu::flatten, gnu::noinline]] static void fold_runs(const Folded& runs, double* out) {
    constexpr int ways = registers <= 4 ? 2 : 1;
    const auto run = [x = terms_of(runs), stride = runs.matrix_stride](std::int64_t i) {
      return x + i * stride;
    };
    // Runs that are far apart are two long streams, which the processor fetches ahead.
    const std::int64_t shared = runs.rows < strands ? 0 : runs.matrices / ways;
    for (std::int64_t i = 0; i < shared; ++i) {
      std::array<double, ways> results;
      fold_runs_at_once<ways>(run(i), runs.rows, shared * runs.matrix_stride, results.data());
      for (int way = 0; way < ways; ++way) out[i + way * shared] = results[way];
    }
    for (std::int64_t i = shared * ways; i < runs.matrices; ++i) {
      if (runs.rows < strands) {
        out[i] = result_after(run(i)[0], run(i), 1, runs.rows);
      } else if constexpr (ways > 1) {
        fold_runs_at_once<1>(run(i), runs.rows, 0, out + i);
      }
    }
  }

  // They are transposed, so that a register holds one element of several runs.
  static void fold_short_runs(const Folded& runs, double* out) {
    constexpr std::int64_t most = 120;
    constexpr std::int64_t size = sizeof(T);
    std::array<T, most*(strands - 1)> crossed;
    for (std::int64_t first = 0; first < runs.matrices; first += most) {
      const std::int64_t count = std::min(most, runs.matrices - first);
      auto* from = static_cast<std::byte*>(const_cast<void*>(runs.data)) + first * runs.matrix_stride * size;
      move_block({from, size, runs.matrix_stride * size},
                 {reinterpret_cast<std::byte*>(crossed.data()), most * size, size}, runs.rows, count, size);
      fold_columns({crossed.data(), nullptr}, runs.rows, most, count, out + first);
    }
  }

  // Takes rows in their order, several for each visit to the totals. At the end they meet `earlier`, if
  // given.
  [[gnu::flatten, gnu::noinline]] static void fold_rows(Terms x, std::int64_t rows, std::int64_t stride,
                                                        std::int64_t columns, bool starts, Total* totals,
                                                        Total* earlier = nullptr) {
    constexpr std::int64_t most_rows = 8;
    for (; rows > 0; rows -= most_rows, x = x + most_rows * stride, starts = false) {
      const bool joins = earlier != nullptr && rows <= most_rows;
      const std::int64_t count = std::min(rows, most_rows);
      Registers<Narrow>::for_each(0, columns, [&](std::int64_t column, std::int64_t n) {
        V own[parts];
        if (starts) {
          with_terms(x + column, n, [&](int part, V values) { own[part] = term(values); });
        } else {
          for (int part = 0; part < parts; ++part)
            own[part] = Math::load(totals + column + part * Math::lanes, Math::lanes);
        }
#pragma GCC unroll 8
        for (std::int64_t row = 0; row < most_rows; ++row) {
          if (row == count) break;
          if (row == 0 && starts) continue;
          with_terms(x + row * stride + column, n,
                     [&](int part, V values) { own[part] = with_term_of(values, own[part]); });
        }
        for (int part = 0; part < parts; ++part) {
          Total* place = (joins ? earlier : totals) + column + part * Math::lanes;
          Math::store(place, joins ? combine(Math::load(place, Math::lanes), own[part]) : own[part],
                      Math::lanes);
        }
      });
    }
  }

  static void join(Total* totals, const Total* others, std::int64_t count) {
    Math::for_each(0, count, [=](std::int64_t i, std::int64_t n) {
      Math::store(totals + i, combine(Math::load(totals + i, n), Math::load(others + i, n)), n);
    });
  }

  // The strands that begin at x and at every `step`th row after it.
  static void fold_strands(Terms x, std::int64_t length, std::int64_t stride, std::int64_t columns, int step,
                           Total* totals) {
    if (step == strands) return fold_rows(x, length, strands * stride, columns, true, totals);
    std::array<Total, capacity> others;
    fold_strands(x, length, stride, columns, 2 * step, totals);
    if (2 * step == strands)
      return fold_rows(x + step * stride, length, strands * stride, columns, true, others.data(), totals);
    fold_strands(x + step * stride, length, stride, columns, 2 * step, others.data());
    join(totals, others.data(), divide_up(columns, pack) * pack);
  }

  static void fold_columns(Terms x, std::int64_t rows, std::int64_t stride, std::int64_t columns,
                           double* out) {
    const std::int64_t length = rows / strands;
    const std::int64_t widest = thresholds.reduced_columns;
    std::array<Total, capacity> totals;
    for (std::int64_t first = 0; first < columns; first += widest) {
      const std::int64_t count = std::min(widest, columns - first);
      if (length > 0 && stride == columns && strands * columns <= widest) {
        // All the strands side by side are one row of a wider matrix.
        fold_rows(x, length, strands * columns, strands * columns, true, totals.data());
        for (int half = strands / 2; half > 0; half /= 2)
          join(totals.data(), totals.data() + half * columns, half * columns);
      } else if (length > 0) {
        fold_strands(x + first, length, stride, count, 1, totals.data());
      }
      fold_rows(x + length * strands * stride + first, rows % strands, stride, count, length == 0,
                totals.data());
      for (std::int64_t i = 0; i < count; ++i) out[first + i] = result_of(totals[i]);
    }
  }

  // Only the squares of float64 can leave its range. Those are summed again, on another scale.
  static void take_roots(const Folded& x, double* out) {
    for (std::int64_t i = 0; i < x.matrices * x.columns; ++i) {
      double scale = 1;
      if (std::same_as<T, double> && (out[i] < 0x1p-900 || out[i] == Math::infinity)) {
        const T* terms = static_cast<const T*>(x.data) + i / x.columns * x.matrix_stride + i % x.columns;
        scale = out[i] < 1 ? 0x1p600 : 0x1p-600;
        out[i] = 0;
        for (std::int64_t row = 0; row < x.rows; ++row)
          out[i] += term(convert<double>(terms[row * x.row_stride]) * scale);
      }
      out[i] = std::sqrt(out[i]) / scale;
    }
  }
};

// The order makes no difference, so the compiler chooses it.
template <ElementOp op, class T>
void fold_integers(const Folded& x, void* results) {
  const std::int64_t rows = x.rows;
  const std::int64_t columns = x.columns;
  for (std::int64_t i = 0; i < x.matrices; ++i) {
    const T* __restrict terms = static_cast<const T*>(x.data) + i * x.matrix_stride;
    T* __restrict totals = static_cast<T*>(results) + i * columns;
    if (columns == 1 && x.row_stride == 1) {
      T total = terms[0];
      for (std::int64_t row = 1; row < rows; ++row) total = combine_elements<op>(total, terms[row]);
      *totals = total;
      continue;
    }
    std::copy_n(terms, columns, totals);
    for (std::int64_t row = 1; row < rows; ++row) {
      terms += x.row_stride;
      for (std::int64_t j = 0; j < columns; ++j) totals[j] = combine_elements<op>(totals[j], terms[j]);
    }
  }
}

template <Reduction reduction, class T>
ReduceLoop reduce_loop() {
  if constexpr (!std::integral<T>) {
    return FloatFolder<reduction, T>::fold;
  } else if constexpr (reduction != Reduction::norm) {
    return fold_integers<combining_op(reduction), T>;
  }
  return nullptr;
}

}  // namespace

ReduceLoop find_reduce_loop(Reduction reduction, DType dtype) {
  return visit_dtype(dtype, [reduction]<class Stored>() -> ReduceLoop {
    using T = std::conditional_t<std::same_as<Stored, bool>, std::uint8_t, Stored>;
    switch (reduction) {
      case Reduction::sum:
      case Reduction::mean: return reduce_loop<Reduction::sum, T>();
      case Reduction::product: return reduce_loop<Reduction::product, T>();
      case Reduction::maximum: return reduce_loop<Reduction::maximum, T>();
      case Reduction::minimum: return reduce_loop<Reduction::minimum, T>();
      case Reduction::norm: return reduce_loop<Reduction::norm, T>();
    }
    return nullptr;
  });
}

ReduceLoop find_product_sum_loop(DType dtype) {
  return dtype == DType::float64 ? FloatFolder<Reduction::sum, double, true>::fold
                                 : FloatFolder<Reduction::sum, float, true>::fold;
}

}  // namespace tape::detail::cpu::TAPE_SIMD
