// Softmax, cross entropy and normalisation: a few passes over a row, while it is in the cache.
#include <functional>
#include <utility>

#include "kernels/cpu/simd/row_walks.h"
#include "tape/core/thresholds.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class Walk>
class RowFunctions {
  using T = typename Walk::Element;
  using Math = VectorMath<T>;
  using Functions = FloatFunctions<Math>;
  using V = typename Math::Value;
  using Sums = TwoSums<T>;

 public:
  RowFunctions(std::int64_t width, double epsilon)
      : walk_(width),
        epsilon_(epsilon == 0 ? 0 : std::max(static_cast<T>(epsilon), std::numeric_limits<T>::denorm_min())) {
  }

  void softmax(const T* x, T* out) const {
    const V shift = shift_of(x);
    walk_.map(out, [=](V v) { return Math::exp(v - shift); }, x);
    const V scale = inverse_of(sum([](V e) { return e; }, out));
    walk_.map(out, [=](V e) { return e * scale; }, out);
  }

  // The shift is subtracted first, or a large one would swallow the logarithm.
  void log_softmax(const T* x, T* out) const {
    const V shift = shift_of(x);
    const V log_total = finite_log_total(x, shift);
    walk_.map(out, [=](V v) { return v - shift - log_total; }, x);
  }

  V logsumexp(const T* x) const {
    const V top = walk_.maximum(x);
    const auto is_finite = Math::abs(top) < Math::infinity;
    const V result = top + finite_log_total(x, top);
    if (!Math::any(~is_finite)) return result;
    return is_finite ? result : top + sum([](V v) { return v != v ? v : V{}; }, x);
  }

  V cross_entropy(const T* x, const std::int64_t* label) const {
    const V shift = shift_of(x);
    return finite_log_total(x, shift) - (Walk::at(x, label) - shift);
  }

  // The label's p - 1 is taken as minus the other probabilities, which does not cancel.
  void cross_entropy_grad(const T* x, const std::int64_t* label, V gradient, T* out) const {
    const V shift = shift_of(x);
    walk_.map(out, [=](V v) { return Math::exp(v - shift); }, x);
    const V own = Walk::at(out, label);
    Walk::put(V{}, out, label);
    const V others = sum([](V e) { return e; }, out);
    const V total = others + own;
    const V scale = inverse_of(total);
    walk_.map(out, [=](V e) { return Functions::chain(gradient, e * scale); }, out);
    Walk::put(Functions::chain(gradient, total == 0 ? Math::all(-1) : -others / total), out, label);
  }

  void softmax_grad(const T* gradient, const T* y, T* out) const {
    const V dot = sum([](V g, V p) { return Functions::chain(g, p); }, gradient, y);
    walk_.map(out, [=](V g, V p) { return Functions::chain(g - dot, p); }, gradient, y);
  }

  // For a class that leads, g - p (g + others) would cancel, so it is g (1 - p) - p others.
  void log_softmax_grad(const T* gradient, const T* y, T* out) const {
    static constexpr auto leads = static_cast<T>(leading_log_probability);
    const auto apart = [](V g, V log_p) { return Sums{log_p > leads ? g : V{}, log_p > leads ? V{} : g}; };
    const auto [own, others] = walk_.sums(1, apart, gradient, y);
    const V top = walk_.maximum(y);
    const V leader = Functions::chain(own, -Math::expm1(top)) - Functions::chain(others, Math::exp(top));
    const V total = own + others;
    walk_.map(
        out,
        [=](V g, V log_p) { return log_p > leads ? leader : g - Functions::chain(total, Math::exp(log_p)); },
        gradient, y);
  }

  // These two take up to `group` rows, one step at a time, since each step of a short row waits for the last.
  static constexpr int group = 4;

  void normalize(const T* x, std::int64_t rows, bool centers, T* out) const {
    Standardizers standards;
    find_standardizers(x, rows, centers, standards);
    for (std::int64_t i = 0, at = 0; i < rows; ++i, at += walk_.width())
      walk_.map(out + at, standards[i], x + at);
  }

  void normalize_grad(const T* gradient, const T* x, std::int64_t rows, bool centers, T* out) const {
    Standardizers standards;
    find_standardizers(x, rows, centers, standards);
    V levels[group], tilts[group];
    for (std::int64_t i = 0, at = 0; i < rows; ++i, at += walk_.width()) {
      const Sums both = gradient_means(std::multiplies(), gradient + at, x + at, standards[i]);
      levels[i] = centers ? both.first : V{};
      tilts[i] = both.second;
    }
    for (std::int64_t i = 0, at = 0; i < rows; ++i, at += walk_.width()) {
      const Standardizer standard = standards[i];
      // Then every factor is finite, and chain() would be a plain product.
      const auto is_usual = (Math::abs(levels[i] + tilts[i]) < Math::infinity) & (standard.scale > 0);
      if (Math::any(~is_usual)) {
        careful_normalize_grad(gradient + at, x + at, standard, levels[i], out + at);
      } else {
        write_slopes(std::multiplies(), gradient + at, x + at, standard, levels[i], tilts[i], out + at);
      }
    }
  }

 private:
  // The mean is held in two parts, so that data far from 0 keeps its precision.
  struct Standardizer {
    V center, residue, scale;
    V operator()(V x) const { return (x - center - residue) * scale; }
  };
  // By members, because GCC would copy whole structs in half registers, which stalls the next load.
  struct Standardizers {
    V centers[group], residues[group], scales[group];
    Standardizer operator[](std::int64_t i) const { return {centers[i], residues[i], scales[i]}; }
  };

  template <class Times>
  Sums gradient_means(Times times, const T* gradient, const T* x, Standardizer standard) const {
    return means([=](V g, V v) { return Sums{g, times(g, standard(v))}; }, gradient, x);
  }
  // Adding 0 gives a zero the same sign with either product.
  template <class Times>
  void write_slopes(Times times, const T* gradient, const T* x, Standardizer standard, V level, V tilt,
                    T* out) const {
    walk_.map(
        out, [=](V g, V v) { return times(g - level - times(standard(v), tilt), standard.scale) + 0; },
        gradient, x);
  }
  [[gnu::noinline]] void careful_normalize_grad(const T* gradient, const T* x, Standardizer standard, V level,
                                                T* out) const {
    const auto chain = [](V a, V b) { return Functions::chain(a, b); };
    write_slopes(chain, gradient, x, standard, level, gradient_means(chain, gradient, x, standard).second,
                 out);
  }

  void find_standardizers(const T* x, std::int64_t rows, bool centers, Standardizers& found) const {
    for (std::int64_t i = 0; i < rows; ++i)
      found.centers[i] = centers ? mean([](V v) { return v; }, x + i * walk_.width()) : V{};
    for (std::int64_t i = 0; i < rows; ++i) {
      const Standardizer standard = standardizer(x + i * walk_.width(), found.centers[i], centers);
      found.centers[i] = standard.center;
      found.residues[i] = standard.residue;
      found.scales[i] = standard.scale;
    }
  }

  Standardizer standardizer(const T* x, V center, bool centers) const {
    const Sums moments = means([=](V v) { return Sums{v - center, (v - center) * (v - center)}; }, x);
    const V residue = centers ? moments.first : V{};
    const V variance = moments.second - residue * residue;
    const Standardizer usual{center, residue, 1 / Math::sqrt(variance + epsilon_)};
    // Unless that has cancelled or overflowed.
    const auto is_sound = (residue * residue <= variance) & (variance < Math::infinity);
    if (!Math::any(~is_sound)) return usual;
    const Standardizer careful = careful_standardizer(x, centers);
    return {is_sound ? center : careful.center, is_sound ? residue : careful.residue,
            is_sound ? usual.scale : careful.scale};
  }

  [[gnu::noinline]] Standardizer careful_standardizer(const T* x, bool centers) const {
    // The terms may be so large that their sum overflows.
    const auto mean_in_range = [&](const Standardizer& terms) {
      const Sums both = means([&](V v) { return Sums{terms(v), terms(v) * T(0x1p-64)}; }, x);
      return Math::abs(both.first) < Math::infinity ? both.first : both.second * T(0x1p64);
    };
    Standardizer standard{V{}, V{}, Math::all(1)};
    if (centers) {
      standard.center = mean_in_range(standard);
      standard.residue = mean_in_range(standard);
    }
    // Squares that overflow are taken on a smaller scale.
    const T small = std::ldexp(T{1}, -std::numeric_limits<T>::max_exponent * 5 / 8);
    const auto squares = [&](V v) {
      const V distance = standard(v);
      return Sums{distance * distance, (distance * small) * (distance * small)};
    };
    const auto [plain, scaled] = means(squares, x);
    standard.scale = plain == Math::infinity ? small / Math::sqrt(scaled + epsilon_ * small * small)
                                             : 1 / Math::sqrt(plain + epsilon_);
    return standard;
  }

  // For a row that is all -inf, these three give 0, so that its probabilities come out as 0 and not NaN.
  V shift_of(const T* x) const {
    const V top = walk_.maximum(x);
    return top == -Math::infinity ? V{} : top;
  }
  static V inverse_of(V total) { return total == 0 ? V{} : 1 / total; }
  // The maximum's 1 stays out of the sum, which would round a clear winner's rivals away.
  V finite_log_total(const T* x, V shift) const {
    const auto apart = [=](V v) {
      const auto ties = v - shift == 0;
      const V power = Math::exp(v - shift);
      return Sums{ties ? V{} : power, ties ? Math::all(1) : V{}};
    };
    const auto [rivals, ties] = walk_.sums(1, apart, x);
    return Math::log1p(rivals + ties == 0 ? V{} : rivals + (ties - 1));
  }

  template <class Function, class... Rows>
  V sum(Function function, const Rows*... rows) const {
    return walk_.sums(1, [=](auto... v) { return Sums{function(v...)}; }, rows...).first;
  }
  template <class Function, class... Rows>
  Sums means(Function function, const Rows*... rows) const {
    return walk_.sums(static_cast<double>(walk_.width()), function, rows...);
  }
  template <class Function>
  V mean(Function function, const T* x) const {
    return means([=](V v) { return Sums{function(v)}; }, x).first;
  }

  Walk walk_;
  T epsilon_;
};

template <RowOp op, class Walk>
[[gnu::flatten]] void walk_rows(const RowArguments& arguments, std::int64_t first_row,
                                std::int64_t last_row) {
  using T = typename Walk::Element;
  using Math = VectorMath<T>;
  constexpr bool across = std::same_as<Walk, AcrossRows<T>>;
  constexpr int at_once = across ? Math::lanes : 1;
  const RowFunctions<Walk> rows(arguments.width, arguments.epsilon);
  const auto* first = static_cast<const T*>(arguments.inputs[0]);
  const auto* second = static_cast<const T*>(arguments.inputs[1]);
  const auto* labels = static_cast<const std::int64_t*>(arguments.inputs[1]);
  const auto* third = static_cast<const T*>(arguments.inputs[2]);
  auto* out = static_cast<T*>(arguments.out);
  constexpr bool normalizes = op == RowOp::normalize || op == RowOp::rms_normalize;
  constexpr bool normalizes_back = op == RowOp::normalize_grad || op == RowOp::rms_normalize_grad;
  const bool groups =
      !across && (normalizes || normalizes_back) && arguments.width <= thresholds.widest_grouped_row;
  for (std::int64_t row = first_row, count = 1; row < last_row; row += at_once * count) {
    if (groups) count = std::min<std::int64_t>(RowFunctions<Walk>::group, last_row - row);
    const std::int64_t at = across ? row : row * arguments.width;
    if constexpr (op == RowOp::softmax) rows.softmax(first + at, out + at);
    if constexpr (op == RowOp::log_softmax) rows.log_softmax(first + at, out + at);
    if constexpr (op == RowOp::logsumexp) Math::store(out + row, rows.logsumexp(first + at), at_once);
    if constexpr (normalizes) rows.normalize(first + at, count, op == RowOp::normalize, out + at);
    if constexpr (op == RowOp::softmax_grad) rows.softmax_grad(first + at, second + at, out + at);
    if constexpr (op == RowOp::log_softmax_grad) rows.log_softmax_grad(first + at, second + at, out + at);
    if constexpr (normalizes_back)
      rows.normalize_grad(first + at, second + at, count, op == RowOp::normalize_grad, out + at);
    if constexpr (op == RowOp::cross_entropy)
      Math::store(out + row, rows.cross_entropy(first + at, labels + row), at_once);
    if constexpr (op == RowOp::cross_entropy_grad) {
      const auto gradient = across ? Math::load(third + row, at_once) : Math::all(third[row]);
      rows.cross_entropy_grad(first + at, labels + row, gradient, out + at);
    }
  }
}

// Transposes a few rows at a time for `loop`, and its results back. Spare lanes get rows of zeros.
template <class T>
[[gnu::noinline]] void cross_rows(RowOp op, RowLoop loop, const RowArguments& arguments,
                                  std::int64_t first_row, std::int64_t last_row) {
  constexpr std::int64_t step = AcrossRows<T>::step;
  constexpr std::int64_t size = sizeof(T);
  const bool has_labels = op == RowOp::cross_entropy || op == RowOp::cross_entropy_grad;
  const std::int64_t width = arguments.width;
  const std::int64_t out_width = op == RowOp::logsumexp || op == RowOp::cross_entropy ? 1 : width;
  alignas(64) std::array<std::array<T, step * usual_thresholds.widest_crossed_row>, 3> crossed;
  std::array<std::int64_t, step> labels;
  const RowArguments staged{
      {crossed[1].data(), has_labels ? static_cast<void*>(labels.data()) : crossed[2].data(),
       crossed[2].data()},
      crossed[0].data(),
      width,
      arguments.epsilon};
  for (std::int64_t row = first_row, count = 0; row < last_row; row += count) {
    count = std::min(step, last_row - row);
    for (const std::int64_t plane : arguments.planes)
      count = plane == 0 ? count : std::min(count, plane - row % plane);
    const auto given = [&](const void* rows, std::int64_t length, std::int64_t plane) {
      auto* data = static_cast<std::byte*>(const_cast<void*>(rows));
      if (plane == 0) return Block{data + row * length * size, size, length * size};
      return Block{data + (row / plane * plane * length + row % plane) * size, plane * size, size};
    };
    const auto own = [&](int i) {
      return Block{reinterpret_cast<std::byte*>(crossed[i].data()), step * size, size};
    };
    const auto cross = [&](int input, std::int64_t length, int i) {
      constexpr int lanes = VectorMath<T>::lanes;
      for (std::int64_t j = 0; count % lanes != 0 && j < length; ++j)
        std::fill_n(&crossed[i][j * step + count / lanes * lanes], lanes, T{0});
      move_block(given(arguments.inputs[input], length, arguments.planes[input]), own(i), length, count,
                 size);
    };
    cross(0, width, 1);
    if (has_labels) {
      std::fill(
          std::copy_n(static_cast<const std::int64_t*>(arguments.inputs[1]) + row, count, labels.begin()),
          labels.end(), 0);
    }
    if (const int other = has_labels ? 2 : 1; arguments.inputs[other] != nullptr)
      cross(other, has_labels ? 1 : width, 2);
    loop(staged, 0, count);
    move_block(own(0), given(arguments.out, out_width, 0), out_width, count, size);
  }
}

template <RowOp op, class T>
void row_loop(const RowArguments& arguments, std::int64_t first_row, std::int64_t last_row) {
  if (arguments.width > thresholds.widest_crossed_row)
    return walk_rows<op, AlongRow<T>>(arguments, first_row, last_row);
  cross_rows<T>(op, walk_rows<op, AcrossRows<T>>, arguments, first_row, last_row);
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
