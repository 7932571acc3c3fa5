// Random shapes, layouts and dtypes, on which kernels meet plain loops. Every round has its own shrunk
// thresholds and count of threads, and some run under guard pages. TAPE_TEST_ROUNDS sets their count.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "kernels/hard_conditions.h"
#include "ops/layouts.h"

namespace tape::testing::plain {

using Place = std::vector<std::int64_t>;

// Calls body(coordinates) in row-major order.
inline void for_each_place(const Place& extents, const std::function<void(const Place&)>& body) {
  if (std::ranges::count(extents, 0) > 0) return;
  Place at(extents.size());
  for (std::size_t axis = 1; axis > 0;) {
    body(at);
    for (axis = at.size(); axis > 0 && ++at[axis - 1] == extents[axis - 1]; --axis) at[axis - 1] = 0;
  }
}

inline Place with(Place place, std::size_t axis, std::int64_t value) {
  place[axis] = value;
  return place;
}

struct PlainArray {
  PlainArray(Place of, const std::function<double(const Place&)>& element) : extents(std::move(of)) {
    for_each_place(extents, [&](const Place& at) { values.push_back(element(at)); });
  }
  // An axis of extent 1 broadcasts.
  std::size_t position(const Place& at) const {
    std::size_t flat = 0;
    for (std::size_t axis = 0; axis < at.size(); ++axis)
      flat = flat * extents[axis] + at[axis] % extents[axis];
    return flat;
  }
  double operator()(const Place& at) const { return values[position(at)]; }
  Values along(std::size_t axis, const Place& at) const {
    Values line;
    for (std::int64_t i = 0; i < extents[axis]; ++i) line.push_back((*this)(with(at, axis, i)));
    return line;
  }

  Place extents;
  Values values;
};

class Round {
 public:
  explicit Round(unsigned seed) : random_(seed), dtype_(all_dtypes[1 + seed % 7]) {}

  DType dtype() const { return dtype_; }
  bool has_floats() const { return dtype_ >= DType::float16; }
  std::int64_t below(std::size_t bound) { return static_cast<std::int64_t>(random_() % bound); }
  std::int64_t extent() { return 1 + below(below(4) == 0 ? 37 : 6); }
  Place extents(std::int64_t rank = 0) {
    Place place(rank > 0 ? rank : 1 + below(3));
    for (std::int64_t& value : place) value = extent();
    return place;
  }
  Place broadcasting_to(Place place) {
    for (std::int64_t& value : place) value = below(4) == 0 ? 1 : value;
    return place;
  }
  // Small whole numbers, whose sums are exact in any order.
  PlainArray array(const Place& place, std::int64_t bound = 4) {
    return {place, [&](const Place& /*at*/) { return static_cast<double>(below(bound)); }};
  }

  // With its axes in any order in memory, and perhaps backwards or with gaps.
  Tensor laid_out(const PlainArray& x, std::optional<DType> dtype = {}) {
    Place order(x.extents.size());
    std::iota(order.begin(), order.end(), 0);
    if (below(3) > 0) std::ranges::shuffle(order, random_);
    Place inverse = order;
    for (std::size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<std::int64_t>(i);
    const Tensor dense = cast(from_span(x.values, x.extents), dtype.value_or(dtype_));
    return transpose(layouts[below(2) == 0 ? 0 : below(layouts.size())](transpose(dense, order)), inverse);
  }

  Verdict gives(const Tensor& actual, PlainArray expected, std::optional<DType> dtype = {}) const {
    for (double& value : expected.values)
      value = dtype.value_or(dtype_) == DType::uint8 ? std::fmod(value, 256) : value;
    return same(actual, cast(from_span(expected.values, expected.extents), dtype.value_or(dtype_)));
  }

 private:
  std::mt19937 random_;
  DType dtype_;
};

inline void for_each_round(const std::function<void(Round&)>& check) {
  const char* setting = std::getenv("TAPE_TEST_ROUNDS");
  const unsigned count = setting != nullptr ? std::stoul(setting) : 140;
  for (unsigned seed = 0; seed < count; ++seed) {
    INFO("seed " << seed);
    const WithThresholds shrunk(shrunk_thresholds(seed));
    const ThreadCount threads(1 + static_cast<int>(seed % 3));
    std::optional<GuardPages> guard;
    if (seed % 4 < 2) guard.emplace(seed % 4 == 0);
    Round round(seed);
    check(round);
  }
}

inline double total_of(const Values& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

}  // namespace tape::testing::plain
