// Both modes and every size of chunk, against one backward pass for each row.
#include <tape/compile.h>
#include <tape/functional.h>

#include "support/checks.h"
#include "tape/core/thread_state.h"
#include "tape/core/thresholds.h"

namespace {

Tensor row_by_row(const Function& function, const Tensor& x) {
  const Tensor y = function(x);
  Tensors rows = unstack(reshape(eye(y.size(), y.dtype()), {y.size(), y.size()}));
  for (Tensor& row : rows) row = vjp(function, x, reshape(row, y.shape())).second;
  std::vector<std::int64_t> shape(y.shape().begin(), y.shape().end());
  shape.insert(shape.end(), x.shape().begin(), x.shape().end());
  return reshape(stack(rows), shape);
}

// From [2, 3] to [rows, 2].
Function spread_over(int rows) {
  return [rows](const Tensor& x) {
    Rng rng(rows);
    const Tensor mixed = matmul(cast(rng.normal({rows, 3}), x.dtype()), transpose(softmax(x)));
    return scatter_add(tanh(mixed), rng.integers({2}, 0, rows), slice(x, 1, 0, 2) * max(x));
  };
}

Function with_backward(const Function& backward, CustomOpOptions options = {}) {
  return [=](const Tensor& x) {
    const auto rule = [=](const Tensors& g, const Tensors&, const Tensors&) {
      return Tensors{backward(g[0])};
    };
    const Tensor wide = tile(square(x), {8});
    return -3 * custom_op("own", {wide}, [](const Tensors& in) { return in; }, rule, options)[0];
  };
}

}  // namespace

TEST_CASE("Jacobians agree with a loop in both modes, however they are chunked", "[jacobian]") {
  const std::int64_t bytes = GENERATE(1, 3000, 1 << 20);
  const detail::ScopedValue on_host(detail::thresholds.jacobian_chunk_bytes, bytes);
  const detail::ScopedValue on_device(detail::thresholds.device_jacobian_chunk_bytes, bytes);
  const Tensor x = Rng(1).normal({2, 3}, DType::float64);
  for (const int rows : {1, 3, 11}) {
    const Function function = spread_over(rows);
    const Function batched = [&](const Tensor& v) { return jacobian(function, v); };
    const Function looped = [&](const Tensor& v) { return row_by_row(function, v); };
    CHECK(same(batched(x), looped(x), 1e-12));
    CHECK(same(compile(batched)(x), looped(x), 1e-12));
    CHECK(same(vmap(batched)(stack({x, sin(x)})), stack({looped(x), looped(sin(x))}), 1e-12));
    CHECK(same(jacobian(batched, x), row_by_row(looped, x), 1e-12));
    CHECK(same(jvp(batched, x, x).second, jvp(looped, x, x).second, 1e-12));
    CHECK(same(cast(batched(cast(x, DType::float16)), DType::float64) + 1, looped(x) + 1, 1e-2));

    const Tensor examples = stack({x, sin(x), cos(x)});
    GradientTape tape;
    tape.watch(examples);
    CHECK(same(tape.batch_jacobian(vmap(function)(examples), examples), vmap(looped)(examples), 1e-12));
  }
}

TEST_CASE("a tall Jacobian does work in proportion to its rows", "[jacobian]") {
  const auto bytes_moved = [](int rows,
                              const std::function<Tensor(const Function&, const Tensor&)>& through) {
    const Tensor t = linspace(0, 1, rows);
    int calls = 0;
    const Profile profile;
    const Tensor j = jacobian(
        [&](const Tensor& p) {
          return ++calls, through([&](const Tensor& q) { return q[0] * exp(q[1] * t); }, p);
        },
        tensor({2, 0}));
    CHECK(near(j[-1], {1, 2}));
    std::size_t bytes = 0;
    for (const ProfileRow& row : profile.by_op()) bytes += row.bytes;
    CHECK(calls == 1);
    return bytes;
  };
  const auto directly = [](const Function& f, const Tensor& p) { return f(p); };
  const auto recomputed = [](const Function& f, const Tensor& p) {
    return recompute([f](const Tensors& in) { return Tensors{f(in[0])}; }, {p})[0];
  };
  const auto by_custom_op = [](const Function& f, const Tensor& p) {
    return custom_op(
        "halves", {2 * f(p)}, [](const Tensors& in) { return Tensors{in[0] / 2}; },
        [](const Tensors& g, const Tensors&, const Tensors&) { return Tensors{g[0] / 2}; })[0];
  };
  CHECK(bytes_moved(4000, directly) <= 4 * bytes_moved(1000, directly));
  CHECK(bytes_moved(4000, recomputed) <= 4 * bytes_moved(1000, recomputed));
  CHECK(bytes_moved(4000, by_custom_op) <= 4 * bytes_moved(1000, by_custom_op));
}

TEST_CASE("a Jacobian's memory is bounded, also where a recompute hides the large tensors", "[jacobian]") {
  const detail::ScopedValue on_host(detail::thresholds.jacobian_chunk_bytes, 1 << 20);
  const detail::ScopedValue on_device(detail::thresholds.device_jacobian_chunk_bytes, 1 << 20);
  const MultiFunction pairs = [](const Tensors& in) {
    return Tensors{sum(sin(expand_dims(in[0], 1) - 2 * in[0]), 1)};
  };
  const Tensor x = linspace(0, 1, 150);
  CHECK(extra_bytes([&] { jacobian([&](const Tensor& v) { return pairs({v})[0]; }, x); }) < 2 << 20);
  CHECK(extra_bytes([&] { jacobian([&](const Tensor& v) { return recompute(pairs, {v})[0]; }, x); }) <
        2 << 20);
}

TEST_CASE("a tall Jacobian is still its rows, for rules that cannot be transposed", "[jacobian]") {
  const Tensor x = tensor({1, 2});
  const Function rules[] = {
      with_backward([](const Tensor& g) { return from_span(g.to_vector<float>(), g.shape()); }),
      with_backward([](const Tensor& g) { return g + from_span(g.to_vector<float>(), g.shape()); }),
      with_backward([](const Tensor& g) { return clip(g, -1, 1); }),
      with_backward([](const Tensor& g) { return where(g > 0, g, 0); }),
      with_backward([](const Tensor& g) { return g + 1; }),
      with_backward([](const Tensor& g) { return where(arange(0, 16) > 3, g, 1); }),
      with_backward([](const Tensor& g) { return pad(slice(g, 0, 0, 9), {{0, 7}}, 1); }),
      with_backward([](const Tensor& g) { return cast(cast(g * 10.5, DType::int32), DType::float32); }),
      with_backward([](const Tensor& g) {
        const auto reverses = [](const Tensors& in, const Tensors&, const Tensors&) {
          return Tensors{-in[0]};
        };
        return custom_op("reversal", {g}, [](const Tensors& in) { return in; }, reverses)[0];
      }),
      with_backward([](const Tensor& g) { return g + stop_gradient(g); }),
      with_backward([](const Tensor& g) {
        const NoRecording guard;
        return 2 * g;
      }),
      with_backward([](const Tensor& g) { return ones_like(g); }),
      with_backward([](const Tensor& g) { return g; }, {.first_order_only = true})};
  for (const Function& function : rules) {
    CHECK(same(jacobian(function, x), row_by_row(function, x)));
    CHECK(same(compile([&](const Tensor& v) { return jacobian(function, v); })(x), row_by_row(function, x)));
  }
  Variable seen(tensor(0));
  jacobian(with_backward([&](const Tensor& g) { return seen.assign_add(sum(g)), g; }), x);
  CHECK(near(seen.value(), {-3 * 16}));
}

TEST_CASE("a tall Jacobian takes its rows where its columns would be NaN, or overflow 16 bits",
          "[jacobian]") {
  const Function fit = [](const Tensor& p) {
    return matmul(tile(tensor({{1, 0}, {1, 2}}), {3, 1}), sqrt(p));
  };
  CHECK(near(slice(jacobian(fit, tensor({4, 0})), 0, 0, 2), {0.25, 0, 0.25, infinity}));
  const Function scaled = [](const Tensor& x) { return tile(x * 512 * 512 / 512 / 512, {4}); };
  CHECK(near(jacobian(scaled, cast(tensor({0.01}), DType::float16)), Values(4, 1)));

  const Variable p(tensor({4, 1}));
  GradientTape tape;
  const Tensor y = fit(p);
  tape.jacobian(y, p);
  CHECK(throws<GradientError>([&] { return tape.jacobian(y, p); }, {"used up"}));
}

TEST_CASE("a first_order_only rule gets each row of a Jacobian as a plain tensor", "[jacobian]") {
  Tensor total = zeros({16});
  const Tensor x = ones({2});
  const Function keeps = [&](const Tensor& g) { return total = total + g, g; };
  jacobian(with_backward(keeps, {.first_order_only = true}), x);
  CHECK(near(sum(total), {-3 * 16}));
  jacobian(with_backward([&](const Tensor& g) { return total = g, tanh(g); }), x);
  CHECK(throws<TraceError>([&] { return sum(total); }, {"Jacobian", "first_order_only"}));
}

TEST_CASE("a Jacobian leaves generators alone, and takes the highest rank", "[jacobian]") {
  Rng rng(1);
  Rng twin = rng;
  const MultiFunction drops = [&](const Tensors& in) { return Tensors{dropout(in[0], 0.5, rng)}; };
  const Tensor j = jacobian([&](const Tensor& v) { return recompute(drops, {v})[0]; }, ones({8}));
  CHECK(same(sum(j, 0), dropout(ones({8}), 0.5, twin)));
  CHECK(same(rng.state(), twin.state()));

  std::vector<int> deep(16, 1);
  deep[3] = 2;
  CHECK(
      near(jacobian([&](const Tensor& v) { return reshape(square(reshape(v, deep)), {2}); }, tensor({1, 2})),
           {2, 0, 0, 4}));
}

TEST_CASE("batch_jacobian refuses a source that the examples share, and keeps the tape", "[jacobian]") {
  const Variable w(Rng(1).normal({3, 3}));
  const Variable bias(ones({3}));
  const Tensor x = Rng(2).normal({3, 3});
  GradientTape tape;
  tape.watch(x);
  const Tensor h = matmul(x, w) + bias;
  const Tensor centered = h - mean(h, 0);
  const Tensor y = softmax(h - max(h));
  CHECK(throws<InvalidArgument>([&] { return tape.batch_jacobian(y, w); },
                                {"batch_jacobian", "share", "vmap"}));
  CHECK(throws<InvalidArgument>([&] { return tape.batch_jacobian(y, bias); }, {"share"}));
  CHECK(throws<InvalidArgument>([&] { return tape.batch_jacobian(centered, x); }, {"affect each other"}));
  const Tensor running = cumsum(h, 0);
  CHECK(throws<InvalidArgument>([&] { return tape.batch_jacobian(running, x); }));
  const Tensor found = tape.batch_jacobian(y, x);
  const Function one = [&](const Tensor& v) { return softmax(matmul(v, w) + bias); };
  CHECK(same(found + 1, vmap([&](const Tensor& v) { return jacobian(one, v); })(x) + 1, 1e-5));
}

TEST_CASE("rows that share no column share a pass", "[jacobian]") {
  using indexing::Range;
  const std::vector<Function> banded = {
      [](const Tensor& x) { return sin(x); },
      [](const Tensor& x) { return x(Range(2)) * x(Range(1, -1)) - exp(x(Range(0, -2))); },
      [](const Tensor& x) { return x * (roll(x, 1, 0) - roll(x, -1, 0)); },
      [](const Tensor& x) {
        return concat({ones({5}, x.dtype()), flip(square(x), 0), slice(x, 0, 1, 90, 7)}, 0);
      },
      [](const Tensor& x) {
        return pad(x, {{2, 3}}, 7).at(Range(4, 9)).add(cos(x(Range(0, 5)))).at(50).set(x[49]);
      },
      [](const Tensor& x) {
        const Tensor points = reshape(x, {-1, 3});
        return transpose(points / sqrt(sum(square(points), 1, true)) * max(points, 1, true));
      },
      grad([](const Tensor& x) { return sum(square(x(Range(1)) - square(x(Range(0, -1))))); })};
  const Tensor x = Rng(1).normal({123}, DType::float64);
  const std::int64_t bytes = GENERATE(1, 16 << 20);
  const detail::ScopedValue chunk(detail::thresholds.jacobian_chunk_bytes, bytes);
  for (const Function& function : banded) {
    INFO(&function - banded.data());
    const Function batched = [&](const Tensor& v) { return jacobian(function, v); };
    const Tensor expected = row_by_row(function, x);
    const auto compiled = compile(batched);
    CHECK(same(batched(x), expected, 1e-13));
    CHECK(same(compiled(x), expected, 1e-13));
    CHECK(mentions(compiled.describe(), {"scatter"}));
    CHECK(same(vmap(batched)(stack({2 * x, x}))[1], expected, 1e-13));
    const Function looped = [&](const Tensor& v) { return row_by_row(function, v); };
    CHECK(same(jvp(batched, x, cos(x)).second, jvp(looped, x, cos(x)).second, 1e-12));
  }
}

TEST_CASE("rows that may share columns are taken apart", "[jacobian]") {
  const Tensor x = Rng(1).normal({60}, DType::float64);
  for (const Function& function : std::vector<Function>{
           [](const Tensor& v) { return v * sum(v); }, [](const Tensor& v) { return cumsum(square(v), 0); },
           [](const Tensor& v) { return v * v[59]; }, [](const Tensor& v) { return v * flip(v, 0); },
           [](const Tensor& v) { return pad(v, {{2, 3}}, v[30]); }, [](const Tensor& v) { return v; },
           [](const Tensor& v) { return floor(v) + 0 * v; }})
    CHECK(same(jacobian(function, x), row_by_row(function, x), 1e-13));
}
