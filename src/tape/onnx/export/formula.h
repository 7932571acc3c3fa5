// A number that follows the batch sizes, found from its values at many of them.
#pragma once

#include "tape/onnx/export/value.h"

namespace tape::detail::exporter {

// One extent for each group of inputs that share a batch.
using BatchSizes = std::vector<std::int64_t>;
// It holds every int64 and float64 on the usual processors. Elsewhere a large integer finds no formula.
using Exact = long double;

// curve(step(product of some sizes + shift))
struct SizeTerm {
  enum class Step : std::uint8_t { none, quotient, at_most, at_least };
  enum class Curve : std::uint8_t { none, reciprocal, root, inverse_root, logarithm };

  bool operator==(const SizeTerm&) const = default;

  std::vector<std::size_t> factors{};  // with none it is 1
  std::int64_t shift = 0;
  Step step = Step::none;
  std::int64_t by = 0;
  Curve curve = Curve::none;
};

// A weighted sum of terms.
class Formula {
 public:
  explicit Formula(Exact constant) : terms_{{constant, {}}} {}
  // The simplest that gives every one of the values, to the rounding of `dtype`.
  static std::optional<Formula> fit(std::span<const BatchSizes> sizes, std::span<const Exact> values,
                                    DType dtype);

  bool operator==(const Formula&) const = default;
  bool is_constant() const { return terms_.size() == 1 && terms_[0].second.factors.empty(); }
  // The group whose size it is, if it is no more than that.
  std::optional<std::size_t> plain_size() const;
  Exact at(const BatchSizes& sizes) const;
  // As one int64, or one float64 if it is `real`. Each size is one int64.
  Value write(const Values& sizes, bool real) const;

 private:
  friend class FormulaFitter;
  Formula() = default;

  std::vector<std::pair<Exact, SizeTerm>> terms_;
};

}  // namespace tape::detail::exporter
