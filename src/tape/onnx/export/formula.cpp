#include "tape/onnx/export/formula.h"

#include <cmath>
#include <map>
#include <set>

namespace tape::detail::exporter {
namespace {

using Step = SizeTerm::Step;
using Curve = SizeTerm::Curve;

Exact term_at(const SizeTerm& term, const BatchSizes& sizes) {
  Exact x = 1;
  for (const std::size_t group : term.factors) x *= static_cast<Exact>(sizes[group]);
  x += static_cast<Exact>(term.shift);
  const auto by = static_cast<Exact>(term.by);
  switch (term.step) {
    case Step::none: break;
    case Step::quotient: x = std::floor(x / by); break;
    case Step::at_most: x = std::min(x, by); break;
    case Step::at_least: x = std::max(x, by); break;
  }
  switch (term.curve) {
    case Curve::none: break;
    case Curve::reciprocal: return 1 / x;
    case Curve::root: return std::sqrt(x);
    case Curve::inverse_root: return 1 / std::sqrt(x);
    case Curve::logarithm: return std::log(x);
  }
  return x;
}

Value write_term(const SizeTerm& term, const Values& sizes, bool real) {
  Value x;
  for (const std::size_t group : term.factors) x = x ? x * sizes[group] : sizes[group];
  if (term.shift != 0) x = x + term.shift;
  switch (term.step) {
    case Step::none: break;
    case Step::quotient: x = x / term.by; break;
    case Step::at_most: x = minimum(x, term.by); break;
    case Step::at_least: x = maximum(x, term.by); break;
  }
  if (real) x = cast(x, DType::float64);
  switch (term.curve) {
    case Curve::none: break;
    case Curve::reciprocal: return 1 / x;
    case Curve::root: return pointwise("Sqrt", {x});
    case Curve::inverse_root: return 1 / pointwise("Sqrt", {x});
    case Curve::logarithm: return pointwise("Log", {x});
  }
  return x;
}

Exact rounding_in(DType dtype) {
  if (is_half(dtype)) return dtype == DType::float16 ? 0x1p-10 : 0x1p-7;
  return dtype == DType::float32 ? 0x1p-21 : dtype == DType::float64 ? 0x1p-50 : 0;
}

}  // namespace

class FormulaFitter {
 public:
  FormulaFitter(std::span<const BatchSizes> sizes, std::span<const Exact> values, DType dtype)
      : sizes_(sizes), values_(values), rounding_(rounding_in(dtype)) {
    for (std::size_t group = 0; group < sizes[0].size(); ++group) {
      if (std::ranges::any_of(sizes, [&](const BatchSizes& at) { return at[group] != sizes[0][group]; }))
        groups_.push_back(group);
    }
  }

  std::optional<Formula> run() {
    const std::vector<SizeTerm> products = list_products();
    std::vector<SizeTerm> all = products;
    if (rounding_ > 0) add_curves(products, all);
    add_steps(all);
    const SizeTerm one;
    for (const SizeTerm& term : all) {
      if (fits({term}) || fits({term, one})) return formula_;
    }
    for (const SizeTerm& first : products) {
      for (const SizeTerm& second : all) {
        if (fits({first, second, one})) return formula_;
      }
    }
    std::vector<SizeTerm> linear(products.begin(), products.begin() + std::ssize(groups_));
    linear.push_back(one);
    return fits(linear) ? std::optional(formula_) : std::nullopt;
  }

 private:
  std::vector<SizeTerm> list_products() const {
    constexpr std::size_t most_factors = 3;
    std::vector<SizeTerm> products(groups_.size());
    for (std::size_t i = 0; i < groups_.size(); ++i) products[i].factors = {groups_[i]};
    for (std::size_t i = 0; i < products.size() && products[i].factors.size() < most_factors; ++i) {
      for (const std::size_t group : groups_) {
        if (group < products[i].factors.back()) continue;
        SizeTerm longer = products[i];
        longer.factors.push_back(group);
        products.push_back(std::move(longer));
      }
    }
    return products;
  }

  static void add_curves(const std::vector<SizeTerm>& products, std::vector<SizeTerm>& all) {
    for (const Curve curve : {Curve::reciprocal, Curve::root, Curve::inverse_root, Curve::logarithm}) {
      for (const SizeTerm& product : products) {
        for (const std::int64_t shift : {0, -1, 1})
          all.push_back({product.factors, shift, Step::none, 0, curve});
      }
    }
  }

  // Slices divide a size, or stop at a bound.
  void add_steps(std::vector<SizeTerm>& all) const {
    constexpr std::int64_t largest_divisor = 16;
    for (const std::size_t group : groups_) {
      for (const std::int64_t bound : bounds_for(group)) {
        all.push_back({{group}, 0, Step::at_most, bound});
        all.push_back({{group}, 0, Step::at_least, bound});
      }
      for (std::int64_t divisor = 2; divisor <= largest_divisor; ++divisor) {
        for (std::int64_t shift = 0; shift < divisor; ++shift)
          all.push_back({{group}, shift, Step::quotient, divisor});
      }
    }
  }

  // The small ones, and that at which the line through the first samples meets the line through the last.
  std::set<std::int64_t> bounds_for(std::size_t group) const {
    std::set<std::int64_t> bounds = {1, 2, 3, 4, 5, 6, 7, 8};
    std::map<Exact, Exact> points;
    for (std::size_t i = 0; i < sizes_.size(); ++i) points[static_cast<Exact>(sizes_[i][group])] = values_[i];
    const auto line_at = [](auto point) {
      const auto next = std::next(point);
      const Exact slope = (next->second - point->second) / (next->first - point->first);
      return std::pair(slope, point->second - slope * point->first);
    };
    const auto [first_slope, first_offset] = line_at(points.begin());
    const auto [last_slope, last_offset] = line_at(points.rbegin());
    const Exact meeting = (last_offset - first_offset) / (first_slope - last_slope);
    if (meeting > 0 && meeting < points.rbegin()->first) bounds.insert(std::llround(meeting));
    return bounds;
  }

  // Solves for the weights from the samples that decide them best, and tries them on all.
  bool fits(const std::vector<SizeTerm>& terms) {
    const std::size_t count = terms.size();
    if (2 * count > sizes_.size()) return false;
    std::vector<std::vector<Exact>> rows(sizes_.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      for (const SizeTerm& term : terms) rows[i].push_back(term_at(term, sizes_[i]));
      rows[i].push_back(values_[i]);
    }
    for (std::size_t k = 0; k < count; ++k) {
      std::swap(rows[k],
                *std::ranges::max_element(std::span(rows).subspan(k), {},
                                          [&](const std::vector<Exact>& row) { return std::abs(row[k]); }));
      if (!std::isnormal(rows[k][k])) return false;
      for (std::size_t i = 0; i < rows.size(); ++i) {
        const Exact ratio = i == k ? 0 : rows[i][k] / rows[k][k];
        for (std::size_t j = k; j <= count; ++j) rows[i][j] -= ratio * rows[k][j];
      }
    }
    for (const bool whole : {true, false}) {
      formula_.terms_.clear();
      for (std::size_t k = 0; k < count; ++k) {
        const Exact weight = whole ? std::round(rows[k][count] / rows[k][k]) : rows[k][count] / rows[k][k];
        if (weight != 0) formula_.terms_.emplace_back(weight, terms[k]);
      }
      if ((whole || rounding_ > 0) && gives_all_values()) return true;
    }
    return false;
  }

  bool gives_all_values() const {
    for (std::size_t i = 0; i < sizes_.size(); ++i) {
      const bool is_near = std::abs(formula_.at(sizes_[i]) - values_[i]) <= rounding_ * std::abs(values_[i]);
      if (!is_near || !std::isfinite(values_[i])) return false;
    }
    return true;
  }

  std::span<const BatchSizes> sizes_;
  std::span<const Exact> values_;
  Exact rounding_;
  std::vector<std::size_t> groups_;  // whose sizes differ
  Formula formula_;
};

std::optional<Formula> Formula::fit(std::span<const BatchSizes> sizes, std::span<const Exact> values,
                                    DType dtype) {
  const auto is_first = [&](Exact value) {
    return value == values[0] || (std::isnan(value) && std::isnan(values[0]));
  };
  if (std::ranges::all_of(values, is_first)) return Formula(values[0]);
  return FormulaFitter(sizes, values, dtype).run();
}

std::optional<std::size_t> Formula::plain_size() const {
  const auto& [weight, term] = terms_[0];
  if (terms_.size() != 1 || weight != 1 || term.factors.size() != 1 || term != SizeTerm{term.factors})
    return {};
  return term.factors[0];
}

Exact Formula::at(const BatchSizes& sizes) const {
  Exact sum = -0.0;
  for (const auto& [weight, term] : terms_) sum += weight * term_at(term, sizes);
  return sum;
}

Value Formula::write(const Values& sizes, bool real) const {
  Value sum;
  for (const auto& [weight, term] : terms_) {
    const Number number =
        real ? Number(static_cast<double>(weight)) : Number(static_cast<std::int64_t>(weight));
    Value part = filled(*sizes[0].graph, number, real ? DType::float64 : DType::int64, {1});
    if (!term.factors.empty())
      part = weight == 1 ? write_term(term, sizes, real) : write_term(term, sizes, real) * part;
    sum = sum ? sum + part : part;
  }
  return sum;
}

}  // namespace tape::detail::exporter
