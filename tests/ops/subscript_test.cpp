// x(...) and x.at(...).
#include "ops/windows.h"

namespace {

using indexing::ellipsis;
using indexing::new_axis;
using indexing::Range;

Tensor numbered(const Shape& shape, std::int64_t size) {
  return reshape(arange(0, size, 1, DType::float64), shape);
}

// A range, and the positions that Python's rules give it on an axis of that extent.
std::pair<Range, std::vector<std::int64_t>> random_range(Rng& rng, std::int64_t extent) {
  const auto end = [&] {
    return draw_between(rng, 0, 2) == 0 ? std::nullopt : std::optional(draw_between(rng, -7, 7));
  };
  const std::array ends = {end(), end()};
  const std::int64_t step = std::array{-3, -1, 1, 1, 2}[draw_between(rng, 0, 4)];
  const auto from_front = [&](std::int64_t i) { return i < 0 ? i + extent : i; };
  std::vector<std::int64_t> positions;
  std::int64_t i = ends[0] ? from_front(*ends[0]) : step > 0 ? 0 : extent - 1;
  for (i = step > 0 ? std::max<std::int64_t>(i, 0) : std::min(i, extent - 1); i >= 0 && i < extent;
       i += step) {
    if (ends[1] && (step > 0 ? i >= from_front(*ends[1]) : i <= from_front(*ends[1]))) break;
    positions.push_back(i);
  }
  return {Range(ends[0], ends[1], step), positions};
}

}  // namespace

TEST_CASE("random subscripts read and write what a plain loop does") {
  Rng rng(1);
  const Tensor x = transpose(numbered({5, 3, 4}, 60));
  for (int round = 0; round < 200; ++round) {
    const auto [rows, row_list] = random_range(rng, 4);
    const auto [columns, column_list] = random_range(rng, 5);
    const std::int64_t plane = draw_between(rng, -3, 2);
    Values read, set = x.to_vector<double>(), added = set;
    for (const std::int64_t row : row_list) {
      for (const std::int64_t column : column_list) {
        const std::int64_t at = (row * 3 + (plane + 3) % 3) * 5 + column;
        read.push_back(set[at]);
        set[at] = -read.back();
        added[at] += 100;
      }
    }
    const Tensor part = x(rows, new_axis, plane, columns);
    CHECK(same(part, from_span(read, {row_list.size(), 1, column_list.size()})));
    CHECK(near(x.at(rows, new_axis, plane, columns).set(-part), set, 0));
    CHECK(near((x + 0).at(rows, plane, columns).add(100), added, 0));
  }
}

TEST_CASE("an ellipsis stands for the axes that are left, even none") {
  const Tensor x = numbered({2, 3, 4}, 24);
  CHECK(same(x(ellipsis), x));
  CHECK(near(x(1, ellipsis, std::size_t{3}), {15, 19, 23}));
  CHECK(near(x(1, 2, ellipsis, 3), {23}));
  CHECK(x(new_axis, ellipsis, new_axis).shape() == Shape{1, 2, 3, 4, 1});
  CHECK(near(tensor(5).at(ellipsis).add(1)(new_axis), {6}));
  CHECK(near(x.at(0, 0).set(ones({1, 1, 4}, DType::float64))(0, 0), {1, 1, 1, 1}));
  CHECK(extra_bytes([&] { x(1, Range(1), Range({}, {}, 2)); }) == 0);
}

TEST_CASE("a variable is indexed as its value is") {
  const Variable w(tensor({{1, 2}, {3, 4}}));
  GradientTape tape;
  CHECK(near(tape.gradient(w(0, 1) * w[1], w), {0, 7, 2, 2}));
}

TEST_CASE("a bad subscript names the caller's line, and leaves the tensor") {
  Tensor x = ones({2, 3});
  CHECK(throws<IndexError>([&] { return x(0, -4); }, {"-4", "axis 1", "[2, 3]", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return x(0, 0, 0); }, {"too many", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return x(ellipsis, ellipsis); }, {"ellipsis"}));
  CHECK(throws<InvalidArgument>([&] { return x(Range(0, 1, 0)); }, {"step"}));
  CHECK(throws<InvalidArgument>([&] { return std::move(x).at(0).set(ones({2})); }, {"[2]", "[3]", __FILE__}));
  CHECK(near(x, Values(6, 1)));
  CHECK(throws<InvalidArgument>([] { return tensor<int>({1}).at(0).add(0.5); }, {"0.5"}));
}

TEST_CASE("a loop that fills a tensor by at() costs its own size, in both passes") {
  constexpr std::int64_t rows = 100000;
  const Variable gain(tensor(2));
  GradientTape tape;
  Tensor z = ones({rows, 2});
  const auto fill = [&] {
    // NOLINTNEXTLINE(bugprone-use-after-move): at() takes the tensor only in set()
    for (int i = 1; i <= 10; ++i) z = std::move(z).at(i, 0).set(z(i - 1, 0) * gain);
  };
  z = std::move(z).at(0, 0).set(1);
  CHECK(extra_bytes(fill) < 1000);
  CHECK(near(z(10), {1024, 1}));
  Tensor gradient;
  CHECK(extra_bytes([&] { gradient = tape.gradient(z(10, 0), gain); }) < rows * 2 * 4 + 1000);
  CHECK(near(gradient, {5120}));
}

TEST_CASE("at() changes no tensor that is still held, also where its values overlap the place") {
  Tensor x = numbered({5}, 5);
  const Tensor held = x;
  x = std::move(x).at(Range(1)).set(x(Range({}, -1)));  // NOLINT(bugprone-use-after-move)
  CHECK(near(x, {0, 0, 1, 2, 3}));
  x = std::move(x).at(Range({}, {}, -1)).add(x);  // NOLINT(bugprone-use-after-move)
  CHECK(near(x, {3, 2, 2, 2, 3}));
  CHECK(near(held, {0, 1, 2, 3, 4}));
}

TEST_CASE("a range takes integers only, and a huge unsigned one does not wrap") {
  using indexing::Range;
  static_assert(!std::constructible_from<Range, double>);
  static_assert(!std::constructible_from<Range, int, int, double>);
  const Variable v(tensor({1, 2, 3}));
  CHECK(near(v(Range(std::optional<int>(1), SIZE_MAX)), {2, 3}));
  CHECK(throws<IndexError>([&] { return v[3]; }, {__FILE__}));
}
