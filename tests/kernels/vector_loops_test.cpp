// The loops that fill registers in ways of their own, on shapes that are long enough to do so.
#include "kernels/common/samplers.h"
#include "kernels/plain_rounds.h"
#include "tape/core/backend.h"
#include "tape/core/tensor_impl.h"

using namespace tape::testing::plain;

namespace {

double tolerance_of(DType dtype) {
  return dtype == DType::float64 ? 1e-12 : dtype == DType::float32 ? 1e-5 : 2e-2;
}

// The element of `x` with the same coordinates, apart from those of `axes`, for every value of those.
Values values_across(const PlainArray& x, const Place& axes, const Place& at) {
  Place extents(at.size(), 1);
  for (const std::int64_t axis : axes) extents[axis] = x.extents[axis];
  Values values;
  for_each_place(extents, [&](Place offset) {
    for (std::size_t axis = 0; axis < at.size(); ++axis) offset[axis] += extents[axis] == 1 ? at[axis] : 0;
    values.push_back(x(offset));
  });
  return values;
}

Values standardized(Values values, double epsilon) {
  const auto count = static_cast<double>(values.size());
  const double center = total_of(values) / count;
  double spread = 0;
  for (const double value : values) spread += (value - center) * (value - center) / count;
  for (double& value : values) value = (value - center) / std::sqrt(spread + epsilon);
  return values;
}

}  // namespace

TEST_CASE("every cast of a long array is that of each element", "[plain]") {
  const Values awkward = {0,
                          -0.0,
                          0.5,
                          -1.5,
                          255.5,
                          256,
                          2049,
                          65520,
                          0x1p31,
                          -0x1p31,
                          0x1p31 - 1,
                          0x1p40 + 1,
                          0x1p63,
                          -1e30,
                          1e300,
                          0x1p-25,
                          0x1p-134 + 0x1p-186,
                          1e-310,
                          infinity,
                          -infinity,
                          not_a_number};
  Values values;
  for (int i = 0; i < 700; ++i)
    values.push_back(i < 300 || i % 3 > 0 ? (i - 150) * 0.75 : awkward[i / 3 % awkward.size()]);
  for (const DType from : all_dtypes) {
    const Tensor x = cast(from_span(values, {values.size()}), from);
    const Values given = x.to_vector<double>();
    for (const DType to : all_dtypes) {
      CAPTURE(from, to);
      Values expected;
      detail::visit_dtype(to, [&]<class T>() {
        for (const double value : given) {
          const bool wide = from == DType::int64 && std::same_as<T, std::int64_t>;
          expected.push_back(wide ? value : detail::convert<double>(detail::convert<T>(value)));
        }
      });
      CHECK(near(cast(x, to), expected, 0));
    }
  }
  CHECK(near(cast(tensor<double>(0x1p-134 + 0x1p-186), DType::bfloat16), {0x1p-133}, 0));
}

TEST_CASE("copies of every element size equal plain loops, in squares and with small strides", "[plain]") {
  for_each_round([](Round& round) {
    const std::int64_t side = round.below(3) == 0 ? 2 + round.below(3) : 16 + round.below(60);
    // Lines that are a multiple of 256 bytes apart are staged.
    const std::int64_t length = round.below(4) == 0 ? 256 : 16 + round.below(60);
    const PlainArray a = round.array(round.below(2) == 0 ? Place{side, length} : Place{length, side}, 100);
    const WithThresholds whole_tiles(detail::usual_thresholds);
    const Tensor x = fresh_copy(round.laid_out(a));
    const auto [rows, columns] = std::pair{a.extents[0], a.extents[1]};
    CHECK(round.gives(fresh_copy(transpose(x)),
                      {{columns, rows}, [&](const Place& at) { return a({at[1], at[0]}); }}));
    CHECK(round.gives(fresh_copy(flip(x, 1)),
                      {a.extents, [&](const Place& at) { return a({at[0], columns - 1 - at[1]}); }}));
    const std::int64_t step = 2 + round.below(4);
    CHECK(round.gives(
        fresh_copy(slice(x, 1, 0, columns, step)),
        {{rows, (columns + step - 1) / step}, [&](const Place& at) { return a({at[0], at[1] * step}); }}));
    CHECK(round.gives(fresh_copy(broadcast_to(slice(x, 1, 0, 1), a.extents)),
                      {a.extents, [&](const Place& at) { return a({at[0], 0}); }}));
  });
}

TEST_CASE("an operand that is constant along rows gives what its copies would", "[plain]") {
  using Binary = Tensor (*)(Operand, Operand);
  for_each_round([](Round& round) {
    if (!round.has_floats()) return;
    const Place extents = {round.extent(), round.extent(), round.extent()};
    const Tensor x = round.laid_out(round.array(round.below(3) == 0 ? with(extents, 1, 1) : extents, 9));
    const Tensor numbers =
        (round.laid_out(round.array(round.broadcasting_to(with(extents, 2, 1)), 13)) - 5) / 2;
    const Shape shape = (x + numbers).shape();
    const Tensor whole = fresh_copy(broadcast_to(x, shape)),
                 copies = fresh_copy(broadcast_to(numbers, shape));
    for (const Binary op : std::array<Binary, 7>{add, subtract, multiply, divide, maximum, minimum, pow}) {
      CHECK(same(op(x, numbers), op(whole, copies)));
      CHECK(same(op(numbers, fresh_copy(x)), op(copies, whole)));
    }
    for (const double high : {5.0, 1.0, not_a_number})
      CHECK(same(clip(x, 2, high), minimum(maximum(x, 2), high)));
  });
}

TEST_CASE("reductions over any axes equal plain loops, and have the same bits in every layout", "[plain]") {
  for_each_round([](Round& round) {
    Place extents = {1 + round.below(9), round.extent(), 1 + round.below(4)};
    extents[round.below(3)] += round.below(70);
    Place axes, reduced = extents;
    const std::int64_t chosen = 1 + round.below(7);
    for (std::int64_t axis = 0; axis < 3; ++axis) {
      if ((chosen >> axis & 1) == 0) continue;
      axes.push_back(axis);
      reduced[axis] = 1;
    }
    const PlainArray a = round.array(extents, 3);
    const Tensor x = round.laid_out(a);
    const auto plain = [&](const std::function<double(const Values&)>& fold) {
      return PlainArray(reduced, [&](const Place& at) { return fold(values_across(a, axes, at)); });
    };
    CHECK(round.gives(sum(x, axes, true), plain(total_of)));
    CHECK(round.gives(min(x, axes, true), plain([](const Values& line) { return std::ranges::min(line); })));
    if (!round.has_floats()) return;
    const auto squares = [](const Values& line) {
      return std::inner_product(line.begin(), line.end(), line.begin(), 0.0);
    };
    const auto spread = [&](const Values& line) {
      const auto count = static_cast<double>(line.size());
      return (squares(line) * count - total_of(line) * total_of(line)) / count / count;
    };
    const double tolerance = tolerance_of(round.dtype());
    CHECK(near(norm(x, axes), plain([&](const Values& line) { return std::sqrt(squares(line)); }).values,
               tolerance));
    CHECK(near(variance(x, axes), plain(spread).values, tolerance));
    const Tensor inexact = sin(x + round.laid_out(round.array(extents, 99)));
    for (const auto layout : layouts) CHECK(same_bits(sum(layout(inexact), axes), sum(inexact, axes)));
  });
}

TEST_CASE("normalisation and its gradients equal plain loops, along and across rows", "[plain]") {
  for_each_round([](Round& round) {
    if (!round.has_floats()) return;
    const Place extents = {1 + round.below(3), round.extent(), 2 + round.extent()};
    const PlainArray a = round.array(extents, 9), g = round.array(extents),
                     scale = round.array({1, 1, extents[2]});
    const PlainArray z(extents, [&](const Place& at) { return standardized(a.along(2, at), 1)[at[2]]; });
    const PlainArray weighted(extents, [&](const Place& at) { return g(at) * z(at); });
    const PlainArray by_x(extents, [&](const Place& at) {
      const auto width = static_cast<double>(extents[2]);
      const Values line = a.along(2, at);
      double slope = g(at) * scale(at), spread = 1;
      for (std::int64_t i = 0; i < extents[2]; ++i) {
        const Place other = with(at, 2, i);
        slope -= g(other) * scale(other) * (1 + z(at) * z(other)) / width;
        spread += std::pow(line[i] - total_of(line) / width, 2) / width;
      }
      return slope / std::sqrt(spread);
    });
    const Tensor x = round.laid_out(a), gamma = round.laid_out(scale), seed = round.laid_out(g);
    GradientTape tape;
    tape.watch({x, gamma});
    const Tensor y = layer_norm(x, gamma, 3, 1);
    const Tensors gradients = tape.gradient(y, {x, gamma}, {{seed}});
    const double tolerance = tolerance_of(round.dtype());
    CHECK(near(y, PlainArray(extents, [&](const Place& at) { return z(at) * scale(at) + 3; }).values,
               tolerance));
    CHECK(near(gradients[0] + 4, PlainArray(extents, [&](const Place& at) { return by_x(at) + 4; }).values,
               tolerance));
    const PlainArray by_scale(
        scale.extents, [&](const Place& at) { return total_of(values_across(weighted, {0, 1}, at)) + 1; });
    CHECK(near(gradients[1] + 1, by_scale.values, tolerance));
  });
}

TEST_CASE("a gradient of 0 stays 0 in the fused sums of normalisation", "[plain]") {
  for (const std::int64_t width : {3, 50}) {
    const Tensor x = concat({full({1, width}, infinity), Rng(1).normal({20, width})}, 0);
    const Tensor seed = concat({zeros({1, width}), ones({20, width})}, 0);
    const Function by_scale = [&](const Tensor& scale) { return layer_norm(x, scale, 0); };
    CHECK(
        same(vjp(by_scale, ones({width}), seed).second, sum(layer_norm(slice(x, 0, 1, 21), 1, 0), 0), 1e-6));
    CHECK(near(vjp([](const Tensor& v) { return layer_norm(v, 1, 0); }, x, seed).second[0], Values(width, 0),
               0));
  }
}

TEST_CASE("softmax and its gradient read rows that lie across planes", "[plain]") {
  for_each_round([](Round& round) {
    if (!round.has_floats()) return;
    const Place extents = {1 + round.below(3), 2 + round.below(9), 1 + round.below(3), 1 + round.below(60)};
    const Tensor x = fresh_copy(round.laid_out(round.array(extents))),
                 g = fresh_copy(round.laid_out(round.array(extents)));
    const auto last = [](const Tensor& v) { return fresh_copy(transpose(v, {0, 2, 3, 1})); };
    const auto [y, slope] = vjp([](const Tensor& v) { return softmax(v, 1); }, x, g);
    const auto [dense_y, dense_slope] = vjp([](const Tensor& v) { return softmax(v); }, last(x), last(g));
    CHECK(same(last(y), dense_y));
    CHECK(same(last(slope), dense_slope));
  });
}

TEST_CASE("long rows sort stably, whichever bits their keys differ in", "[plain]") {
  for_each_round([](Round& round) {
    const std::int64_t count = 1 + round.below(400);
    const PlainArray a({count}, [&](const Place& /*at*/) {
      return std::ldexp(static_cast<double>(round.below(9) - 4), static_cast<int>(round.below(3)) * 25) +
             static_cast<double>(round.below(40));
    });
    const Tensor x = round.laid_out(a);
    const Values keys = x.to_vector<double>();
    Values order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    Values descending = order;
    const auto key_at = [&](double i) { return keys[std::llround(i)]; };
    std::ranges::stable_sort(order, std::less(), key_at);
    std::ranges::stable_sort(descending, std::greater(), key_at);
    CHECK(near(argsort(x), order, 0));
    descending.resize(1 + round.below(1 + count / 6));
    CHECK(near(top_k(x, descending.size()).indices, descending, 0));
  });
}

TEST_CASE("gathers and scatters of single elements equal plain loops", "[plain]") {
  for_each_round([](Round& round) {
    const Place extents = round.extents();
    const std::int64_t axis = round.below(extents.size());
    const Place picked = with(extents, axis, round.extent());
    const PlainArray base = round.array(extents), updates = round.array(picked),
                     ids = round.array(picked, extents[axis]);
    const auto target = [&](const Place& at) { return with(at, axis, std::llround(ids(at))); };
    PlainArray added = base, summed = round.array(extents, 1);
    for_each_place(picked, [&](const Place& at) {
      added.values[base.position(target(at))] += updates(at);
      summed.values[base.position(target(at))] += updates(at);
    });
    const Tensor x = round.laid_out(base), u = round.laid_out(updates);
    const Tensor indices = round.laid_out(ids, round.below(2) == 0 ? DType::int32 : DType::int64);
    const auto pick = [&](const Tensor& from) { return take_along_axis(from, indices, axis); };
    CHECK(round.gives(pick(x), {picked, [&](const Place& at) { return base(target(at)); }}));
    CHECK(round.gives(scatter_add_along_axis(x, indices, u, axis), added));
    if (round.has_floats()) CHECK(round.gives(vjp(pick, x, u).second, summed));
  });
}

// Not [plain], which runs on CUDA too, where the error comes at the next read.
TEST_CASE("a bad last index in a scatter of single elements leaves a moved base whole", "[scatter]") {
  for_each_round([](Round& round) {
    const Place extents = round.extents();
    const std::int64_t axis = round.below(extents.size());
    const PlainArray base = round.array(extents);
    const Tensor good = round.laid_out(round.array(with(extents, axis, round.extent()), extents[axis]),
                                       round.below(2) == 0 ? DType::int32 : DType::int64);
    const Tensor bad = concat({good, full(with(extents, axis, 1), extents[axis], good.dtype())}, axis);
    const Tensor updates = ones(bad.shape(), round.dtype());
    Tensor moved = fresh_copy(round.laid_out(base));
    CHECK(throws<IndexError>([&] { return scatter_add_along_axis(std::move(moved), bad, updates, axis); }));
    CHECK(round.gives(moved, base));  // NOLINT(bugprone-use-after-move)
  });
}

TEST_CASE("the gradients of products equal plain loops", "[plain]") {
  for_each_round([](Round& round) {
    if (round.dtype() < DType::float32) return;
    const Place extents = {round.extent(), 1 + round.below(9)};
    const PlainArray a = round.array(extents), g = round.array(extents);
    const auto others_up_to = [&](const Place& at, std::int64_t last) {
      double product = 1;
      for (std::int64_t i = 0; i <= last; ++i) product *= i == at[1] ? 1 : a({at[0], i});
      return product;
    };
    const Tensor x = round.laid_out(a), seed = round.laid_out(g);
    const auto by_running = [&](const Place& at) {
      double total = 0;
      for (std::int64_t last = at[1]; last < extents[1]; ++last)
        total += g({at[0], last}) * others_up_to(at, last);
      return total;
    };
    CHECK(round.gives(vjp([](const Tensor& v) { return cumprod(v, 1); }, x, seed).second,
                      {extents, by_running}));
    CHECK(round.gives(
        vjp([](const Tensor& v) { return prod(v, 1, true); }, x, slice(seed, 1, 0, 1)).second,
        {extents, [&](const Place& at) { return g({at[0], 0}) * others_up_to(at, extents[1] - 1); }}));
  });
}

TEST_CASE("tiny, thin and long products equal plain loops", "[plain][product]") {
  for_each_round([](Round& round) {
    const auto few = [&] { return 1 + round.below(4); };
    const auto many = [&] { return 9 + round.below(60); };
    // The count of products, and their m, n and k.
    for (const Place& sizes :
         {Place{many(), few(), few(), few()}, Place{1, many(), few(), few()}, Place{1, 1, many(), many()},
          Place{1, many(), 1, many()}, Place{1, few(), few(), many()}, Place{1, many(), many(), 1}}) {
      const PlainArray a = round.array({sizes[0], sizes[1], sizes[3]});
      const PlainArray b = round.array({round.below(3) == 0 ? 1 : sizes[0], sizes[3], sizes[2]});
      const auto dot = [&](const Place& at) {
        const Values row = a.along(2, at), column = b.along(1, at);
        return std::inner_product(row.begin(), row.end(), column.begin(), 0.0);
      };
      CHECK(round.gives(matmul(round.laid_out(a), round.laid_out(b)), {{sizes[0], sizes[1], sizes[2]}, dot}));
    }
  });
}

TEST_CASE("narrow groups of a convolution stay apart, even beside inf", "[plain]") {
  Rng rng(1);
  for (const std::int64_t width : {2, 4}) {
    const auto whole = [&](const Shape& shape) { return cast(rng.integers(shape, -3, 4), DType::float32); };
    const Tensor finite = whole({2, 9, 7, 8 * width}), filter = whole({3, 3, width, 8 * width}),
                 seed = whole({2, 7, 5, 8 * width});
    for (const Tensor& images : {finite, where(arange(0, 8 * width) == 1, infinity, finite)}) {
      const auto results_in = [&](DType dtype) {
        const Tensor x = cast(images, dtype), w = cast(filter, dtype);
        GradientTape tape;
        tape.watch({x, w});
        const Tensor y = conv2d(x, w);
        Tensors results = tape.gradient(y, {x, w}, {{cast(seed, dtype)}});
        results.push_back(y);
        return results;
      };
      const Tensors merged = results_in(DType::float32), apart = results_in(DType::float64);
      for (std::size_t i = 0; i < merged.size(); ++i) CHECK(same(cast(merged[i], DType::float64), apart[i]));
    }
  }
}

TEST_CASE("linear resizing and its gradient equal a product with the weights", "[plain]") {
  for_each_round([](Round& round) {
    if (!round.has_floats()) return;
    const std::int64_t from = round.extent(), to = round.extent(), channels = round.extent();
    const bool corners = round.below(2) == 0;
    const PlainArray weights(
        {to, from}, [&, given = static_cast<double>(from), made = static_cast<double>(to)](const Place& at) {
          const auto i = static_cast<double>(at[0]);
          const double centre =
              corners ? i * (given - 1) / std::max(made - 1, 1.0) : (i + 0.5) * given / made - 0.5;
          return std::max(1 - std::abs(std::clamp(centre, 0.0, given - 1) - static_cast<double>(at[1])), 0.0);
        });
    const Tensor matrix = from_span(weights.values, weights.extents);
    const Tensor x = round.laid_out(round.array({2, 3, from, channels})),
                 g = round.laid_out(round.array({2, 3, to, channels}));
    const auto [y, slope] =
        vjp([&](const Tensor& v) { return resize2d(v, {3, to}, {.align_corners = corners}); }, x, g);
    const double tolerance = tolerance_of(round.dtype());
    CHECK(near(y, matmul(matrix, cast(x, DType::float64)).to_vector<double>(), tolerance));
    CHECK(near(slope, matmul(transpose(matrix), cast(g, DType::float64)).to_vector<double>(), tolerance));
  });
}

TEST_CASE("nearest resizing and its gradient equal plain loops", "[plain]") {
  for_each_round([](Round& round) {
    const Place from = {2, round.extent(), round.extent(), 1 + round.below(4)};
    const Place to = {2, round.extent(), round.extent(), from[3]};
    const auto source = [&](Place at) {
      for (const int axis : {1, 2}) at[axis] = (2 * at[axis] + 1) * from[axis] / (2 * to[axis]);
      return at;
    };
    const PlainArray a = round.array(from, 100), g = round.array(to, 2);
    const auto resize = [&](const Tensor& v) {
      return resize2d(v, {to[1], to[2]}, {Interpolation::nearest});
    };
    const Tensor x = round.laid_out(a);
    CHECK(round.gives(resize(x), {to, [&](const Place& at) { return a(source(at)); }}));
    if (!round.has_floats()) return;
    PlainArray summed = round.array(from, 1);
    for_each_place(to, [&](const Place& at) { summed.values[a.position(source(at))] += g(at); });
    CHECK(round.gives(vjp(resize, x, round.laid_out(g)).second, summed));
  });
}

TEST_CASE("linspace, arange and tile equal plain loops", "[plain]") {
  for_each_round([](Round& round) {
    const std::int64_t count = 2 + round.below(100);
    const PlainArray steps({count}, [](const Place& at) { return static_cast<double>(3 + 2 * at[0]); });
    CHECK(round.gives(arange(3, 3 + 2 * count, 2, round.dtype()), steps));
    if (round.has_floats()) CHECK(round.gives(linspace(3, steps.values.back(), count, round.dtype()), steps));
    Place extents(1 + round.below(16), 1), repeats = extents, tiled;
    for (int i = 0; i < 3; ++i) {
      ++extents[round.below(extents.size())];
      ++repeats[round.below(extents.size())];
    }
    std::ranges::transform(extents, repeats, std::back_inserter(tiled), std::multiplies());
    const PlainArray a = round.array(extents, 100);
    CHECK(round.gives(tile(cast(from_span(a.values, extents), round.dtype()), repeats), {tiled, a}));
  });
}

TEST_CASE("causal attention in bands equals that under one mask", "[plain]") {
  for_each_round([](Round& round) {
    if (round.dtype() != DType::float64) return;
    const std::int64_t queries = round.extent(), keys = round.extent();
    const Tensor q = round.laid_out(round.array({2, queries, 3})),
                 kv = round.laid_out(round.array({2, keys, 3}));
    const Tensor mask = round.laid_out(round.array({keys}, 5), DType::boolean);
    const auto under = [&](const AttentionOptions& options) {
      return vjp([&](const Tensor& v) { return attention(q, v, v, options); }, kv, q);
    };
    const auto [y, slope] = under({.mask = mask, .causal = true});
    const auto [whole_y, whole_slope] = under({.mask = mask & tril(ones({queries, keys}, DType::boolean))});
    CHECK(same(y, whole_y, 1e-12));
    CHECK(same(slope + 1, whole_slope + 1, 1e-12));
  });
}

TEST_CASE("random draws are those of the scalar generator", "[plain]") {
  if (default_device() != Device::cpu()) return;
  for_each_round([](Round& round) {
    using detail::Distribution;
    const std::int64_t count = 1 + round.below(300);
    const detail::RngState state{0x0123456789abcdef + static_cast<std::uint64_t>(count), 0x100000007};
    for (const Distribution::Kind kind : {Distribution::Kind::uniform, Distribution::Kind::normal}) {
      const Distribution distribution = round.has_floats()
                                            ? Distribution{kind, -2, 3}
                                            : Distribution{Distribution::Kind::integers, -2, 1000};
      const Tensor drawn = detail::allocate({{count}, round.has_floats() ? round.dtype() : DType::int64});
      detail::RngState given = state;
      detail::backend_for(Device::cpu())
          .random(distribution, detail::View({{2}, DType::int64}, &given), detail::impl_of(drawn));
      Values expected;
      detail::visit_sampler(distribution, drawn.dtype(), [&]<class Sampler>(const Sampler& sampler) {
        for (std::int64_t i = 0; i < count; ++i) {
          const auto element = sampler(detail::philox(state, i / Sampler::per_block))[i % Sampler::per_block];
          if constexpr (std::integral<typename Sampler::Element>) {
            expected.push_back(static_cast<double>(static_cast<std::int64_t>(element)));
          } else {
            expected.push_back(detail::convert<double>(element));
          }
        }
      });
      CHECK(near(drawn, expected,
                 distribution.kind == Distribution::Kind::normal ? tolerance_of(round.dtype()) : 0));
    }
  });
}
