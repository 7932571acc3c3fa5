// Softmax, cross entropy and normalisation: a few passes over one row, while it is in the cache.
#include <algorithm>
#include <utility>

#include "kernels/cpu/simd/vector_math.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class T>
class RowFunctions {
  using Math = VectorMath<T>;
  using Functions = FloatFunctions<Math>;
  using V = typename Math::Value;

 public:
  RowFunctions(std::int64_t width, double epsilon) : width_(width), epsilon_(epsilon) {}

  void softmax(const T* x, T* out) const {
    const T shift = shift_of(x);
    map(out, [=](V v) { return Math::exp(v - shift); }, x);
    const double total = sum([](V e) { return e; }, out);
    const T scale = total == 0 ? 0 : static_cast<T>(1 / total);
    map(out, [=](V e) { return e * scale; }, out);
  }

  // The shift is subtracted first, or a large one would swallow the logarithm.
  void log_softmax(const T* x, T* out) const {
    const T shift = shift_of(x);
    const T log_total = finite_log_total(x, shift);
    map(out, [=](V v) { return v - shift - log_total; }, x);
  }

  T logsumexp(const T* x) const {
    const T top = maximum(x);
    return std::isfinite(top) ? top + finite_log_total(x, top) : top;
  }

  T cross_entropy(const T* x, std::int64_t label) const {
    const T shift = shift_of(x);
    return finite_log_total(x, shift) - (x[label] - shift);
  }

  // The label's p - 1 is taken as minus the other probabilities, which does not cancel.
  void cross_entropy_grad(const T* x, std::int64_t label, T gradient, T* out) const {
    const T shift = shift_of(x);
    map(out, [=](V v) { return Math::exp(v - shift); }, x);
    const T own = std::exchange(out[label], T{0});
    const double others = sum([](V e) { return e; }, out);
    const double total = others + own;
    const T scale = total == 0 ? 0 : static_cast<T>(1 / total);
    map(out, [=](V e) { return Functions::chain(Math::all(gradient), e * scale); }, out);
    out[label] = Functions::chain(Math::all(gradient),
                                  Math::all(total == 0 ? -1 : static_cast<T>(-others / total)))[0];
  }

  void softmax_grad(const T* gradient, const T* y, T* out) const {
    const auto dot = static_cast<T>(sum(Functions::chain, gradient, y));
    map(out, [=](V g, V p) { return Functions::chain(g - dot, p); }, gradient, y);
  }

  // For a class that leads, g - p (g + others) would cancel, so it is g (1 - p) - p others.
  void log_softmax_grad(const T* gradient, const T* y, T* out) const {
    static constexpr auto leads = static_cast<T>(leading_log_probability);
    const double others = sum([](V g, V log_p) { return log_p > leads ? V{} : g; }, gradient, y);
    const V top = Math::all(maximum(y));
    const double own =
        top[0] > leads ? sum([](V g, V log_p) { return log_p > leads ? g : V{}; }, gradient, y) : 0;
    const V leader = Functions::chain(Math::all(static_cast<T>(own)), -Math::expm1(top)) -
                     Functions::chain(Math::all(static_cast<T>(others)), Math::exp(top));
    const V total = Math::all(static_cast<T>(own + others));
    map(
        out,
        [=](V g, V log_p) { return log_p > leads ? leader : g - Functions::chain(total, Math::exp(log_p)); },
        gradient, y);
  }

  void normalize(const T* x, bool centers, T* out) const { map(out, standardizer(x, centers), x); }

  void normalize_grad(const T* gradient, const T* x, bool centers, T* out) const {
    const Standardizer standard = standardizer(x, centers);
    const auto level = static_cast<T>(centers ? mean([](V g) { return g; }, gradient) : 0);
    const auto tilt =
        static_cast<T>(mean([=](V g, V v) { return Functions::chain(g, standard(v)); }, gradient, x));
    const auto slope = [=](V g, V v) {
      return Functions::chain(g - level - Functions::chain(standard(v), Math::all(tilt)),
                              Math::all(standard.scale));
    };
    map(out, slope, gradient, x);
  }

 private:
  // The mean is held in two parts, so that data far from 0 keeps its precision.
  struct Standardizer {
    T center, residue, scale;
    V operator()(V x) const { return (x - center - residue) * scale; }
  };

  Standardizer standardizer(const T* x, bool centers) const {
    Standardizer standard{0, 0, 1};
    if (centers) {
      standard.center = mean_in_range([](V v) { return v; }, x);
      standard.residue = mean_in_range(standard, x);
    }
    const auto squared = [&](V v) { return standard(v) * standard(v); };
    double variance = mean(squared, x);
    if (std::isinf(variance)) {
      // The squares overflowed, so they are taken again on a smaller scale.
      standard.scale = std::ldexp(T{1}, -std::numeric_limits<T>::max_exponent * 5 / 8);
      variance = mean(squared, x);
    }
    standard.scale =
        static_cast<T>(standard.scale / std::sqrt(variance + epsilon_ * standard.scale * standard.scale));
    return standard;
  }

  T maximum(const T* x) const {
    V top = Math::all(-Math::infinity);
    Math::for_each(0, width_, [&](std::int64_t i, std::int64_t n) {
      top = Math::first_lanes(n) ? larger(top, Math::load(x + i, n)) : top;
    });
    T result = top[0];
    for (int lane = 1; lane < Math::lanes; ++lane) result = larger<T>(result, top[lane]);
    return result;
  }

  // For a row that is all -inf, these two give 0, so that its probabilities come out as 0 and not NaN.
  T shift_of(const T* x) const {
    const T top = maximum(x);
    return top == -Math::infinity ? 0 : top;
  }
  // The maximum's 1 stays out of the sum, which would round a clear winner's rivals away.
  T finite_log_total(const T* x, T shift) const {
    const double rivals = sum([=](V v) { return v - shift == 0 ? V{} : Math::exp(v - shift); }, x);
    const double ties = sum([=](V v) { return v - shift == 0 ? Math::all(1) : V{}; }, x);
    return rivals + ties == 0 ? 0 : static_cast<T>(std::log1p(rivals + (ties - 1)));
  }

  template <class Function, class... Rows>
  void map(T* out, Function function, const Rows*... rows) const {
    Math::for_each(0, width_, [&](std::int64_t i, std::int64_t n) {
      Math::store(out + i, function(Math::load(rows + i, n)...), n);
    });
  }

  // Short blocks are summed in T, and their totals in double.
  template <class Function, class... Rows>
  double sum(Function function, const Rows*... rows) const {
    constexpr std::int64_t block = 256;
    double total = 0;
    for (std::int64_t first = 0; first < width_; first += block) {
      V partial{};
      Math::for_each(first, std::min(first + block, width_), [&](std::int64_t i, std::int64_t n) {
        partial += Math::first_lanes(n) ? function(Math::load(rows + i, n)...) : V{};
      });
      for (int lane = 0; lane < Math::lanes; lane += 2) total += partial[lane] + partial[lane + 1];
    }
    return total;
  }

  template <class Function, class... Rows>
  double mean(Function function, const Rows*... rows) const {
    return sum(function, rows...) / static_cast<double>(width_);
  }

  // For terms that may be so large that their sum overflows.
  template <class Function>
  T mean_in_range(Function function, const T* x) const {
    const double plain = mean(function, x);
    if (std::isfinite(plain)) return static_cast<T>(plain);
    return static_cast<T>(mean([=](V v) { return function(v) * T(0x1p-64); }, x) * 0x1p64);
  }

  std::int64_t width_;
  double epsilon_;
};

template <RowOp op, class T>
[[gnu::flatten]] void row_loop(const RowArguments& arguments, std::int64_t first_row, std::int64_t last_row) {
  const RowFunctions<T> rows(arguments.width, arguments.epsilon);
  const auto* first = static_cast<const T*>(arguments.inputs[0]);
  const auto* second = static_cast<const T*>(arguments.inputs[1]);
  const auto* labels = static_cast<const std::int64_t*>(arguments.inputs[1]);
  const auto* third = static_cast<const T*>(arguments.inputs[2]);
  auto* out = static_cast<T*>(arguments.out);
  for (std::int64_t row = first_row; row < last_row; ++row) {
    const std::int64_t at = row * arguments.width;
    switch (op) {
      case RowOp::softmax: rows.softmax(first + at, out + at); break;
      case RowOp::log_softmax: rows.log_softmax(first + at, out + at); break;
      case RowOp::logsumexp: out[row] = rows.logsumexp(first + at); break;
      case RowOp::normalize:
      case RowOp::rms_normalize: rows.normalize(first + at, op == RowOp::normalize, out + at); break;
      case RowOp::softmax_grad: rows.softmax_grad(first + at, second + at, out + at); break;
      case RowOp::log_softmax_grad: rows.log_softmax_grad(first + at, second + at, out + at); break;
      case RowOp::normalize_grad:
      case RowOp::rms_normalize_grad:
        rows.normalize_grad(first + at, second + at, op == RowOp::normalize_grad, out + at);
        break;
      case RowOp::cross_entropy: out[row] = rows.cross_entropy(first + at, labels[row]); break;
      case RowOp::cross_entropy_grad:
        rows.cross_entropy_grad(first + at, labels[row], third[row], out + at);
        break;
    }
  }
}

}  // namespace

RowLoop find_row_loop(RowOp op, DType dtype) {
  static constexpr auto loops = []<std::size_t... ops>(std::index_sequence<ops...>) {
    return std::array{std::array<RowLoop, 2>{row_loop<static_cast<RowOp>(ops), float>,
                                             row_loop<static_cast<RowOp>(ops), double>}...};
  }(std::make_index_sequence<static_cast<std::size_t>(RowOp::cross_entropy_grad) + 1>());
  return loops[static_cast<std::size_t>(op)][dtype == DType::float64 ? 1 : 0];
}

}  // namespace tape::detail::cpu::TAPE_SIMD
