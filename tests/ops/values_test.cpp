// Dtypes, integers, empty tensors, limits, NaN and threads: the rules that cut across the ops.
#include <algorithm>
#include <cmath>

#include "ops/layouts.h"

namespace {

using Reducer = Tensor (*)(Operand, const Axes&, bool);
constexpr std::array<Reducer, 8> float_reducers = {sum, mean, prod, max, min, logsumexp, variance, norm};

}  // namespace

TEST_CASE("a C++ number takes the other operand's dtype, exactly", "[ops][values]") {
  const Tensor one = ones({}, DType::float64);
  for (const Tensor& tenth : {one * 0.1, 0.1 / one, minimum(one, 0.1), clip(one, 0, 0.1),
                              where(false, one, 0.1), pad(zeros({0}, DType::float64), {{1, 0}}, 0.1),
                              -leaky_relu(-one, 0.1), scatter_update(zeros({1}, DType::float64), 0, 0.1)}) {
    CHECK(near(tenth, {0.1}, 0));
  }
  CHECK((zeros({}, DType::int64) + (INT64_MAX - 1)).item<std::int64_t>() == INT64_MAX - 1);
  CHECK(same(tensor<int>(3) * 2.0, tensor<int>(6)));
  CHECK(same(add(1, 2), tensor(3)));
  CHECK(same(where(tensor<bool>({1, 0}), 1, 2), tensor({1, 2})));
  for (const double bad : {0.5, 256.0, -1.0, infinity, not_a_number}) {
    const Tensor bytes = ones({1}, DType::uint8);
    CHECK(throws<InvalidArgument>([&] { return bytes + bad; }, {"add:", "uint8", __FILE__}));
    CHECK(throws<InvalidArgument>([&] { return bad < bytes; }, {"less:", "uint8", __FILE__}));
    CHECK(throws<InvalidArgument>([&] { return pad(bytes, {{1, 1}}, bad); }, {"pad:", "uint8", __FILE__}));
    CHECK(throws<InvalidArgument>([&] { return full({0}, bad, DType::uint8); }, {"full:", "uint8"}));
  }
  CHECK(throws<InvalidArgument>([] { return tensor<std::int64_t>(0) + UINT64_MAX; }));
  CHECK(throws<InvalidArgument>([] { return tensor<std::int64_t>(0) + 0x1p63; }));
}

TEST_CASE("integers wrap, and casts to them truncate and saturate", "[ops][values]") {
  CHECK(same(tensor<int>(INT32_MAX) + 1, tensor<int>(INT32_MIN)));
  CHECK(same(-tensor<std::int64_t>(INT64_MIN), tensor<std::int64_t>(INT64_MIN)));
  CHECK(same(tensor<std::uint8_t>({0, 200}) * 2 - 1, tensor<std::uint8_t>({255, 143})));
  const Tensor big = tensor<int>({INT32_MAX, 2});
  CHECK(near(stack({sum(big), prod(big), cumsum(big, 0)[1], matmul(big, big)}),
             {-INT32_MAX, -2, -INT32_MAX, 5}, 0));
  CHECK(same(pow(tensor<std::int64_t>({3, -1, 2, 0}), tensor<std::int64_t>({39, -3, -1, 0})),
             tensor<std::int64_t>({4052555153018976267, -1, 0, 1})));
  for (const DType dtype : float_dtypes) {
    const Tensor x = cast(tensor({-2.75, 2.75, infinity, -infinity, not_a_number}), dtype);
    CHECK(same(cast(x, DType::uint8), tensor<std::uint8_t>({0, 2, 255, 0, 0})));
    CHECK(same(cast(x, DType::int32), tensor<int>({-2, 2, INT32_MAX, INT32_MIN, 0})));
    CHECK(same(cast(x, DType::int64), tensor<std::int64_t>({-2, 2, INT64_MAX, INT64_MIN, 0})));
  }
  CHECK(same(cast(tensor(0x1p31), DType::int32), tensor<int>(INT32_MAX)));
  CHECK(same(cast(tensor<std::int64_t>({-1, 1LL << 40}), DType::uint8), tensor<std::uint8_t>({0, 255})));
  CHECK(same(cast(tensor({0, -0.0, 0.25, not_a_number}), DType::boolean), tensor<bool>({0, 0, 1, 1})));
}

TEST_CASE("large integers never pass through a double", "[ops][values]") {
  const Tensor x = tensor<std::int64_t>({INT64_MAX - 1, INT64_MAX, INT64_MAX - 2});
  CHECK(same(max(x), x[1]));
  CHECK(same(segment_max(x, tensor<int>({0, 1, 0}), 2), slice(x, 0, 0, 2)));
  CHECK(same(argsort(x), tensor<std::int64_t>({2, 0, 1})));
  CHECK(same(x < x[0], tensor<bool>({0, 0, 1})));
  CHECK(same(arange(INT64_MAX - 2, INT64_MAX), slice(sort(x), 0, 0, 2)));
}

TEST_CASE("reductions over nothing give their identities", "[ops][values]") {
  const Values identities = {0, not_a_number, 1, -infinity, infinity, -infinity, not_a_number, 0};
  for (const DType dtype : float_dtypes) {
    for (std::size_t i = 0; i < identities.size(); ++i)
      CHECK(near(float_reducers[i](zeros({2, 0}, dtype), 1, false), Values(2, identities[i])));
  }
  CHECK(same(max(zeros({0}, DType::int32)), tensor<int>(INT32_MIN)));
  CHECK(near(stack({any(zeros({0}, DType::boolean)), all(zeros({0}, DType::boolean))}), {0, 1}));
  CHECK(same(matmul(ones({2, 0}), ones({0, 3})), zeros({2, 3})));
  CHECK(throws<InvalidArgument>([] { return argmax(zeros({2, 0}), 1); }, {"argmax:", "[2, 0]"}));
  CHECK(throws<InvalidArgument>([] { return zeros({0, 2}) + zeros({0, 3}); }, {"[0, 2]", "[0, 3]"}));
  CHECK(throws<InvalidArgument>([] { return matmul(zeros({0, 2}), zeros({3, 0})); }, {"[0, 2]", "[3, 0]"}));
  CHECK(throws<InvalidArgument>([] { return concat({zeros({0, 2}), zeros({1, 3})}, 0); },
                                {"[0, 2]", "[1, 3]"}));
}

TEST_CASE("ops and their derivatives work at the highest rank", "[ops][values]") {
  std::vector<int> extents(16, 1);
  extents[3] = extents[15] = 2;
  const Tensor x = reshape(tensor<double>({1, 4, -2, 3}), extents);
  const auto check = [&](const Function& function) {
    check_gradients([&](const Tensors& in) { return Tensors{function(in[0])}; }, {x}, {.order = 2});
  };
  for (const Reducer reducer : float_reducers) {
    for (const Axes& axes : {Axes{}, Axes{3}, Axes::all()})
      CHECK_NOTHROW(check([&](const Tensor& v) { return reducer(v, axes, true); }));
  }
  CHECK_NOTHROW(check([](const Tensor& v) { return sort(cumprod(softmax(v, 3), 3), 3); }));
  CHECK_NOTHROW(check([&](const Tensor& v) { return tile(v, extents); }));
  CHECK_NOTHROW(check([](const Tensor& v) { return attention(v, v, v, {.causal = true}); }));
  CHECK_NOTHROW(check([](const Tensor& v) { return softmax_cross_entropy(v, argmax(v, -1)); }));
  CHECK(jacobian([](const Tensor& v) { return sum(v); }, x).shape() == x.shape());
  CHECK(throws<InvalidArgument>([&] { return expand_dims(x, 0); }, {"expand_dims:", "16", __FILE__}));
  CHECK(throws<InvalidArgument>([&] { return stack({x, x}); }, {"stack:", "16", __FILE__}));
}

TEST_CASE("sizes that overflow or cannot be allocated are refused", "[ops][values]") {
  constexpr std::int64_t vast = 1LL << 58;
  const Tensor x = ones({2, 2}), view = broadcast_to(tensor(1), {vast});
  CHECK(throws<InvalidArgument>([&] { return pad(x, {{INT64_MAX, 1}, {0, 0}}); }, {"pad:"}));
  CHECK(throws<InvalidArgument>([&] { return pad(x, {{INT64_MIN, INT64_MIN}, {0, 0}}); }, {"pad:"}));
  CHECK(throws<InvalidArgument>([&] { return tile(x, {vast, vast}); }, {"tile:"}));
  CHECK(throws<InvalidArgument>([&] { return reshape(x, {vast + 1, 1 << 6, -1}); }, {"reshape:"}));
  CHECK(throws<InvalidArgument>([&] { return expand_dims(view, 1) + view; }, {"add:"}));
  CHECK(throws<InvalidArgument>([&] { return concat(Tensors(64, view), 0); }, {"concat:"}));
  CHECK(throws<InvalidArgument>([&] { return one_hot(tensor<int>({0, 1}), INT64_MAX); }, {"one_hot:"}));
  CHECK(throws<InvalidArgument>([&] { return segment_sum(x, tensor<int>({0, 1}), INT64_MAX); },
                                {"segment_sum:"}));
  CHECK(throws<InvalidArgument>([] { return arange(INT64_MIN, INT64_MAX); }, {"arange:"}));
  CHECK(throws<InvalidArgument>([] { return eye(1LL << 32); }, {"eye:"}));
  CHECK(throws<OutOfMemory>([&] { return unstack(view); }, {"unstack:"}));
  CHECK(near(slice(view, 0, vast - 2, INT64_MAX, INT64_MAX), {1}));
}

TEST_CASE("a bad axis is refused with the op's name and the caller's line", "[ops][values]") {
  const Tensor x = ones({2, 3});
  for (const std::int64_t axis : {std::int64_t{3}, std::int64_t{-4}, std::int64_t{1} << 32, INT64_MIN}) {
    const auto refuses = [&](const std::string& name, const std::function<void()>& call) {
      return throws<InvalidArgument>(call, {name + ": ", "axis " + std::to_string(axis), __FILE__});
    };
#define REFUSES(name, ...) CHECK(refuses(#name, [&] { name(__VA_ARGS__); }))
    REFUSES(variance, x, axis);
    REFUSES(norm, x, axis);
    REFUSES(logsumexp, x, axis);
    REFUSES(argmin, x, axis);
    REFUSES(cumsum, x, axis);
    REFUSES(sort, x, axis);
    REFUSES(softmax, x, axis);
    REFUSES(transpose, x, {0, axis});
    REFUSES(squeeze, x, axis);
    REFUSES(flip, x, axis);
    REFUSES(roll, x, 1, axis);
    REFUSES(stack, {x}, axis);
    REFUSES(unstack, x, axis);
    REFUSES(split, x, 1, axis);
    REFUSES(gather, x, 0, axis);
#undef REFUSES
  }
  CHECK(throws<InvalidArgument>([&] { return sum(x, {1, -1}); }, {"sum:", "twice"}));
}

TEST_CASE("NaN propagates through every choice, wherever it sits", "[ops][values]") {
  constexpr int count = 37;
  const Tensor slots = zeros({count, 1}, DType::int32);
  for (const DType dtype : float_dtypes) {
    const Tensor plain = linspace(-1, 1, count, dtype);
    for (int at = 0; at < count; at += 3) {
      INFO(dtype << " at " << at);
      const Tensor x = scatter_update(plain, at, not_a_number), base = zeros({1}, dtype);
      const Tensor columns = stack({x, x}, 1), image = reshape(x, {1, 1, count, 1});
      const Tensors wholes = {max(x),
                              min(x),
                              max(columns, 0),
                              min(columns, 0),
                              norm(x),
                              logsumexp(x),
                              softmax(x),
                              max_pool2d(image, {.window = {1, count}}),
                              segment_max(x, squeeze(slots, 1), 1),
                              tensor_scatter_max(base, slots, x),
                              tensor_scatter_min(base, slots, x),
                              tensor_scatter_max(base + not_a_number, slots, plain),
                              sort(x)[-1]};
      CHECK(std::ranges::all_of(wholes, [](const Tensor& y) { return all(is_nan(y)).item<bool>(); }));
      const Tensors elements = {
          maximum(x, 0), maximum(0, x), minimum(x, 0), minimum(0, x), relu(x),           leaky_relu(x),
          elu(x),        gelu(x),       sign(x),       clip(x, 0, 1), clip(plain, x, 2), clip(plain, -2, x)};
      CHECK(same(is_nan(stack(elements)), broadcast_to(is_nan(x), {elements.size(), count})));
      CHECK(near(stack({argmax(x, 0), argmin(x, 0), top_k(x, 1).indices[0]}), Values(3, at)));
    }
  }
}

TEST_CASE("sorting is stable, and the first of equals wins", "[ops][values]") {
  const Tensor x = tensor({2, not_a_number, 0.0, -infinity, 2, -0.0, -not_a_number});
  CHECK(near(argsort(x), {3, 2, 5, 0, 4, 1, 6}));
  CHECK(near(top_k(x, 6).indices, {1, 6, 0, 4, 2, 5}));
  CHECK(near(argmax(tensor({{1, 3, 3}, {0.0, -0.0, -1}}), 1), {1, 0}));
  CHECK(near(argsort(zeros({100})), arange(0, 100).to_vector<double>()));
  CHECK(same_bits(round(tensor({0.5, 1.5, 2.5, -0.5, 8388609})), tensor({0, 2, 2, -0.0, 8388609})));
}

TEST_CASE("values and gradients have the same bits on any number of threads", "[ops][values]") {
  const auto run = [](int threads, DType dtype) {
    const ThreadCount count(threads);
    Rng rng(3);
    const Tensor x = rng.normal({701, 257}, dtype), rows = rng.integers({701}, 0, 50);
    const Tensor points = rng.integers({100003, 2}, 0, 30), singles = rng.uniform({100003}, -1, 1, dtype);
    GradientTape tape;
    tape.watch({x, singles});
    Tensors results = {gelu(x) * x[0],
                       tanh(transpose(x)),
                       sum(x),
                       mean(x, 0),
                       variance(x, 1),
                       norm(x),
                       logsumexp(x, 0),
                       cumsum(x, 0),
                       softmax(x),
                       layer_norm(x, x[0], x[1]),
                       gather(x, rows),
                       segment_sum(x, rows, 50),
                       scatter_update(x, rows, x),
                       dropout(x, 0.5, rng),
                       scatter_nd(points, singles, {30, 30}),
                       tensor_scatter_max(x, points, singles)};
    const Tensors gradients = tape.gradient(results, {x, singles}, {.output_gradients = results});
    results.insert(results.end(), gradients.begin(), gradients.end());
    return results;
  };
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Tensors alone = run(1, dtype), shared = run(dtype == DType::float32 ? 3 : 8, dtype);
    for (std::size_t i = 0; i < alone.size(); ++i) {
      INFO("result " << i << " in " << dtype);
      CHECK(same_bits(shared[i], alone[i]));
    }
  }
}
