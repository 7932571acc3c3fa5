// Concat, pad, slices, gather and scatter, against plain loops.
#include <algorithm>
#include <cmath>
#include <random>

#include "ops/layouts.h"

namespace {

// A tensor's elements by their coordinates.
struct Grid {
  using Point = std::vector<std::int64_t>;
  explicit Grid(const Tensor& x) : shape(x.shape()), values(x.to_vector<double>()) {}

  double& at(const Point& point) {
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + point.at(axis);
    return values.at(offset);
  }
  void for_each(const std::function<void(Point, double&)>& visit) {
    Point point(shape.size());
    for (double& value : values) {
      visit(point, value);
      for (std::size_t axis = shape.size(); axis-- > 0;) {
        if (++point[axis] < shape[axis]) break;
        point[axis] = 0;
      }
    }
  }
  Tensor as(DType dtype) const { return cast(from_span(values, shape), dtype); }

  Shape shape;
  Values values;
};

// Small whole numbers in any dtype and layout.
struct Sampler {
  std::mt19937 random{11};
  Rng rng{11};

  int below(std::int64_t bound) { return static_cast<int>(random() % bound); }
  Grid::Point extents(int rank) {
    Grid::Point shape(rank);
    for (std::int64_t& extent : shape) extent = 1 + below(4);
    return shape;
  }
  Tensor laid_out(const Tensor& x) { return x.rank() == 0 ? x : layouts[below(layouts.size())](x); }
  Tensor values(const Shape& shape, DType dtype, int bound = 9) {
    return laid_out(cast(rng.integers(shape, 0, bound), dtype));
  }
};

// By walking, one step at a time.
std::int64_t padded_from(PadMode mode, std::int64_t position, std::int64_t extent) {
  if (mode == PadMode::edge) return std::clamp<std::int64_t>(position, 0, extent - 1);
  while (mode == PadMode::wrap && position < 0) position += extent;
  if (mode == PadMode::wrap) return position % extent;
  const int repeated = mode == PadMode::symmetric ? 1 : 0;
  if (position < 0) return -position - repeated;
  return position < extent ? position : 2 * extent - 2 + repeated - position;
}

}  // namespace

TEST_CASE("pad equals a plain loop in every mode, dtype and layout", "[ops][indexing]") {
  Sampler sample;
  for (int trial = 0; trial < 300; ++trial) {
    const bool constant = trial % 5 == 4;
    const auto mode = static_cast<PadMode>(trial % 5 % 4);
    const DType dtype = all_dtypes[trial % 8];
    const Tensor x = sample.values(sample.extents(sample.below(4)), dtype);
    Paddings widths;
    for (const std::int64_t n : x.shape()) {
      const auto width = [&]() -> std::int64_t {
        if (constant) return sample.below(n / 2 + 3) - n / 2;
        return sample.below(mode == PadMode::reflect ? n : mode == PadMode::symmetric ? n + 1 : 2 * n + 2);
      };
      widths.emplace_back(width(), 0).second = width();
    }
    INFO("trial " << trial);
    const Tensor padded = constant ? pad(x, widths, 1) : pad(x, widths, mode);
    Grid source(x), expected(padded);
    expected.for_each([&](Grid::Point point, double& value) {
      bool inside = true;
      for (int axis = 0; axis < x.rank(); ++axis) {
        point[axis] -= widths[axis].first;
        if (!constant) point[axis] = padded_from(mode, point[axis], x.dim(axis));
        inside = inside && point[axis] >= 0 && point[axis] < x.dim(axis);
      }
      value = inside ? source.at(point) : 1;
    });
    CHECK(same(padded, expected.as(dtype)));
    if (dtype != DType::float64) continue;
    CHECK_NOTHROW(check_gradients(
        [&](const Tensors& in) {
          return Tensors{constant ? pad(in[0], widths, in[1]) : pad(in[0], widths, mode)};
        },
        {x, tensor<double>(1)}));
  }
}

TEST_CASE("pad refuses widths that its mode does not allow", "[ops][indexing]") {
  const Tensor x = ones({3});
  const std::vector<std::string> words = {"pad:", "[3]", __FILE__};
  CHECK(throws<InvalidArgument>([&] { return pad(x, {{0, 3}}, PadMode::reflect); }, words));
  CHECK(throws<InvalidArgument>([&] { return pad(x, {{4, 0}}, PadMode::symmetric); }, words));
  CHECK(throws<InvalidArgument>([&] { return pad(x, {{-2, -2}}); }, words));
  CHECK(throws<InvalidArgument>([&] { return pad(x, {{1, 1}, {1, 1}}); }, words));
  CHECK(throws<InvalidArgument>([&] { return pad(x, {{1, 1}}, x); }, words));
  CHECK(throws<InvalidArgument>([&] { return pad(x, {{-1, 0}}, PadMode::wrap); }, {"negative"}));
  CHECK(throws<InvalidArgument>([] { return pad(ones({0}), {{1, 0}}, PadMode::edge); }, {"[0]"}));
}

TEST_CASE("concat undoes split, for any count of pieces, and copies bits", "[ops][indexing]") {
  Sampler sample;
  for (int trial = 0; trial < 80; ++trial) {
    Grid::Point shape = sample.extents(1 + trial % 3), sizes(trial < 72 ? 1 + trial % 5 : 70);
    const int axis = sample.below(shape.size());
    shape[axis] = 0;
    for (std::int64_t& size : sizes) shape[axis] += size = sample.below(3);
    const Tensor whole = sample.values(shape, all_dtypes[trial % 8]);
    Tensors pieces = split_sizes(whole, sizes, axis);
    for (Tensor& piece : pieces) piece = sample.laid_out(piece);
    CHECK(same(concat(pieces, axis - whole.rank()), whole));
    if (whole.dtype() != DType::float64) continue;
    GradientTape tape;
    tape.watch(pieces);
    CHECK(same(concat(tape.gradient(concat(pieces, axis), pieces, {{whole}}), axis), whole));
  }
  const Tensor zero = tensor({-0.0});
  for (const Tensor& copy :
       {concat({zero, zeros({0})}, 0), pad(zeros({0}), {{1, 0}}, -0.0), tile(zero, {1}),
        gather(zero, tensor<int>({0})), scatter_update(ones({1}), tensor<int>({0}), zero)}) {
    CHECK(same_bits(copy, zero));
  }
  CHECK(throws<InvalidArgument>([] { return concat({ones({2, 1}), ones({2})}, 1); }, {"[2, 1]", "[2]"}));
}

TEST_CASE("slice is Python's", "[ops][indexing]") {
  const Tensor x = arange(0, 5);
  CHECK(near(slice(x, 0, -2, 99), {3, 4}));
  CHECK(near(slice(x, 0, 99, -99, -2), {4, 2, 0}));
  CHECK(near(slice(x, 0, 3, 0, -1), {3, 2, 1}));
  CHECK(near(slice(x, 0, 4, -1, -1), {}));
  CHECK(near(slice(x, 0, -99, 4, -1), {}));
  CHECK(near(slice(x, 0, INT64_MAX, INT64_MIN, INT64_MIN), {4}));
  CHECK(near(roll(x, INT64_MIN, 0), {3, 4, 0, 1, 2}));
  CHECK(throws<InvalidArgument>([&] { return slice(x, 0, 0, 1, 0); }, {"step"}));
  CHECK(throws<IndexError>([&] { return x[-6]; }, {"-6", "[5]"}));
}

TEST_CASE("gather and scatter by coordinates equal plain loops", "[ops][indexing]") {
  using Scatter = Tensor (*)(Operand, Operand, Operand);
  const std::vector<std::pair<Scatter, std::function<double(double, double)>>> scatters = {
      {tensor_scatter_update, [](double /*old*/, double update) { return update; }},
      {tensor_scatter_add, std::plus()},
      {tensor_scatter_sub, std::minus()},
      {tensor_scatter_min, [](double a, double b) { return std::min(a, b); }},
      {tensor_scatter_max, [](double a, double b) { return std::max(a, b); }}};
  Sampler sample;
  for (int trial = 0; trial < 300; ++trial) {
    INFO("trial " << trial);
    const auto& [scatter, combine] = scatters[trial % 5];
    const DType dtype = all_dtypes[2 + trial % 6];
    const Tensor x = sample.values(sample.extents(sample.below(4)), dtype);
    const int depth = sample.below(x.rank() + 1);
    Grid::Point batch = sample.extents(sample.below(3));
    const auto batch_rank = std::ssize(batch);
    batch.push_back(depth);
    Grid indices(zeros(batch));
    indices.for_each(
        [&](const Grid::Point& point, double& index) { index = sample.below(x.dim(point.back())); });
    const Tensor index_tensor = sample.laid_out(indices.as(trial % 7 < 3 ? DType::int32 : DType::int64));

    const Tensor picked = gather_nd(x, index_tensor), updates = sample.values(picked.shape(), dtype);
    Grid source(x), gathered(picked), scattered(x);
    Grid(updates).for_each([&](const Grid::Point& point, double& update) {
      Grid::Point where(point.begin(), point.begin() + batch_rank), target;
      for (where.push_back(0); where.back() < depth; ++where.back())
        target.push_back(static_cast<std::int64_t>(indices.at(where)));
      target.insert(target.end(), point.begin() + batch_rank, point.end());
      gathered.at(point) = source.at(target);
      scattered.at(target) = combine(scattered.at(target), update);
    });
    CHECK(same(picked, gathered.as(dtype)));
    CHECK(same(scatter(sample.laid_out(x), index_tensor, updates), scattered.as(dtype)));
    if (dtype != DType::float64) continue;
    const MultiFunction both = [op = scatter](const Tensors& in) {
      return Tensors{square(op(in[0], in[1], in[2])), gather_nd(in[0], in[1])};
    };
    CHECK_NOTHROW(check_gradients(
        both, {sample.rng.normal(x.shape(), dtype), index_tensor, sample.rng.normal(updates.shape(), dtype)},
        {.order = 2}));
  }
}

TEST_CASE("duplicates add in index order, in the tensor's dtype", "[ops][indexing]") {
  const Tensor rows = tensor<int>({0, 0, 0});
  CHECK(near(scatter_add(tensor({1}), rows, tensor({1e8, -1e8, 3})), {3}, 0));
  CHECK(near(scatter_add(full({1}, 2048, DType::float16), rows, ones({3}, DType::float16)), {2048}, 0));
}

TEST_CASE("of duplicate updates only the last has a derivative, in either mode", "[ops][indexing]") {
  const Function update = [](const Tensor& u) {
    return scatter_update(zeros({2}), tensor<int>({{1, 0}, {1, 1}}), u);
  };
  CHECK(near(slope(update, ones({2, 2})), {0, 1, 0, 1}));
  CHECK(near(jvp(update, ones({2, 2}), tensor({{infinity, 2}, {not_a_number, 4}})).second, {2, 4}));
  CHECK(near(vjp(update, ones({2, 2}), tensor({1, infinity})).second, {0, 1, 0, infinity}));
}

TEST_CASE("a bad index is reported with its position, value and bound, before anything is written",
          "[ops][indexing]") {
  const Tensor rows = tensor<int>({0, 1, 7}), column = expand_dims(rows, 1);
  const std::vector<std::string> words = {"[2", "is 7", "5", __FILE__};
  Tensor z = zeros({5});
  CHECK(throws<IndexError>([&] { return scatter_add(std::move(z), rows, ones({3})); }, words));
  CHECK(throws<IndexError>([&] { return tensor_scatter_update(std::move(z), column, ones({3})); }, words));
  GradientTape tape;
  tape.watch(z);
  CHECK(throws<IndexError>([&] { return tensor_scatter_max(std::move(z), column, ones({3})); }, words));
  CHECK(same(z, zeros({5})));  // NOLINT(bugprone-use-after-move)
  CHECK(throws<IndexError>([&] { return gather(zeros({5, 0}), rows); }, words));
  CHECK(throws<IndexError>([&] { return scatter_add(zeros({5, 0}), rows, zeros({3, 0})); }, words));
  CHECK(throws<IndexError>([&] { return gather(zeros({0}), rows); }, {"is 0"}));
  // In range as a flat offset, but not as a coordinate.
  CHECK(throws<IndexError>([] { return gather_nd(zeros({4, 2}), tensor<int>({0, 2})); }, {"is 2"}));
  CHECK(throws<IndexError>([] { return one_hot(tensor<std::int64_t>({1LL << 32}), 3); }, {"4294967296"}));
}

TEST_CASE("a flat list of rows gets a hint", "[ops][indexing]") {
  for (const Tensor& rows : {tensor<int>({0}), tensor<int>({0, 1}), tensor<int>({0, 1, 1, 2})}) {
    const Tensor z = zeros({5, 3}), updates = ones({rows.size(), 3});
    CHECK(throws<InvalidArgument>([&] { return tensor_scatter_add(z, rows, updates); },
                                  {"did you mean scatter_add"}));
    CHECK(throws<InvalidArgument>([&] { return scatter_nd(rows, updates, z.shape()); },
                                  {"did you mean scatter_add"}));
    CHECK(throws<InvalidArgument>([&] { return tensor_scatter_update(z, rows, updates); },
                                  {"did you mean scatter_update"}));
  }
}

TEST_CASE("an empty segment is 0, or -inf for the maximum", "[ops][indexing]") {
  const Tensor x = tensor({-1, -3}), ids = tensor<int>({2, 2});
  CHECK(near(segment_sum(x, ids, 3), {0, 0, -4}));
  CHECK(near(segment_mean(x, ids, 3), {0, 0, -2}));
  CHECK(near(segment_max(x, ids, 3), {-infinity, -infinity, -1}));
  CHECK(near(jvp([&](const Tensor& v) { return segment_max(v, ids, 3); }, x, x).second, {0, 0, -1}));
}
