// Each family of kernels against plain loops.
#include "kernels/plain_rounds.h"

using namespace tape::testing::plain;

TEST_CASE("elementwise ops and casts equal plain loops", "[plain]") {
  for_each_round([](Round& round) {
    const Place extents = round.extents();
    const PlainArray a = round.array(extents, 100), b = round.array(round.broadcasting_to(extents), 100);
    const PlainArray mask = round.array(round.broadcasting_to(extents), 2);
    const Tensor x = round.laid_out(a), y = round.laid_out(b);
    CHECK(round.gives(x + y, {extents, [&](const Place& at) { return a(at) + b(at); }}));
    CHECK(round.gives(y * fresh_copy(x), {extents, [&](const Place& at) { return a(at) * b(at); }}));
    CHECK(round.gives(relu(x), a));
    if (round.has_floats())
      CHECK(round.gives(2049 - x, {extents, [&](const Place& at) { return 2049 - a(at); }}));
    CHECK(round.gives(x < y, {extents, [&](const Place& at) { return a(at) < b(at); }}, DType::boolean));
    CHECK(round.gives(where(round.laid_out(mask, DType::boolean), y, x),
                      {extents, [&](const Place& at) { return mask(at) != 0 ? b(at) : a(at); }}));
    const DType other = all_dtypes[1 + round.below(7)];
    CHECK(same(cast(x, other), cast(from_span(a.values, extents), other)));
  });
}

TEST_CASE("batches of tiny matrices, which are tiled across the batch, equal plain loops", "[plain]") {
  for_each_round([](Round& round) {
    const Place extents = {1 + round.below(3), 11 + round.below(30), 1 + round.below(2), 2 + round.below(3),
                           2 + round.below(3)};
    const PlainArray a = round.array(extents, 100), b = round.array(round.broadcasting_to(extents), 100);
    const Tensor x = round.laid_out(a), y = round.laid_out(b);
    CHECK(round.gives(x, a));
    CHECK(round.gives(fresh_copy(x) + y, {extents, [&](const Place& at) { return a(at) + b(at); }}));
    const auto adds_to_part = [&](const Place& at) {
      return a(at) + (at[4] > 0 ? b(with(at, 4, at[4] - 1)) : 0);
    };
    const Tensor part = slice(broadcast_to(y, extents), 4, 0, -1);
    CHECK(round.gives(fresh_copy(x).at(indexing::ellipsis, indexing::Range(1)).add(part),
                      {extents, adds_to_part}));
  });
}

TEST_CASE("concat and pad equal plain loops", "[plain]") {
  for_each_round([](Round& round) {
    const Place extents = round.extents();
    const std::int64_t axis = round.below(extents.size()), length = extents[axis];
    const std::int64_t before = round.extent(), after = round.extent();
    const PlainArray a = round.array(extents, 100), b = round.array(with(extents, axis, after), 100);
    const Tensor x = round.laid_out(a);
    CHECK(round.gives(concat({x, round.laid_out(b)}, axis),
                      {with(extents, axis, length + after), [&](const Place& at) {
                         return at[axis] < length ? a(at) : b(with(at, axis, at[axis] - length));
                       }}));
    Paddings widths(extents.size());
    widths[axis] = {before, after};
    const Place padded = with(extents, axis, before + length + after);
    CHECK(round.gives(pad(x, widths, 7), {padded, [&](const Place& at) {
                                            return at[axis] < before || at[axis] >= before + length
                                                       ? 7
                                                       : a(with(at, axis, at[axis] - before));
                                          }}));
    CHECK(round.gives(
        pad(x, widths, PadMode::wrap),
        {padded, [&](const Place& at) { return a(with(at, axis, at[axis] + before * (length - 1))); }}));
  });
}

TEST_CASE("reductions, scans and order equal plain loops", "[plain]") {
  for_each_round([](Round& round) {
    const Place extents = round.extents();
    const std::int64_t axis = round.below(extents.size());
    const PlainArray a = round.array(extents, 9);
    const Tensor x = round.laid_out(a);
    const Place reduced = with(extents, axis, 1);
    CHECK(round.gives(sum(x, axis, true),
                      {reduced, [&](const Place& at) { return total_of(a.along(axis, at)); }}));
    CHECK(round.gives(sum(x), {{}, [&](const Place& /*at*/) { return total_of(a.values); }}));
    CHECK(round.gives(max(x, axis, true),
                      {reduced, [&](const Place& at) { return std::ranges::max(a.along(axis, at)); }}));
    CHECK(round.gives(cumsum(x, axis), {extents, [&](const Place& at) {
                                          Values line = a.along(axis, at);
                                          line.resize(at[axis] + 1);
                                          return total_of(line);
                                        }}));

    const auto ranked = [&](std::int64_t along, std::int64_t count, auto goes_first) {
      return PlainArray(with(extents, along, count), [&](const Place& at) {
        const Values line = a.along(along, at);
        Place order(line.size());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, goes_first, [&](std::int64_t i) { return line[i]; });
        return static_cast<double>(order[at[along]]);
      });
    };
    const std::int64_t k = 1 + round.below(std::min<std::int64_t>(extents.back(), 5));
    CHECK(round.gives(expand_dims(argmax(x, axis), axis), ranked(axis, 1, std::greater()), DType::int64));
    CHECK(round.gives(argsort(x, axis), ranked(axis, extents[axis], std::less()), DType::int64));
    CHECK(round.gives(top_k(x, k).indices, ranked(x.rank() - 1, k, std::greater()), DType::int64));
  });
}

TEST_CASE("gathers, scatters and segments equal plain loops", "[plain]") {
  for_each_round([](Round& round) {
    const Place extents = round.extents();
    const std::int64_t count = round.extent();
    for (const std::int64_t axis : {std::int64_t{0}, round.below(extents.size())}) {
      const Place picked = with(extents, axis, count);
      const PlainArray base = round.array(extents), updates = round.array(picked);
      const PlainArray ids = round.array({count}, 1 + round.below(extents[axis]));
      const auto target = [&](const Place& at) { return with(at, axis, std::llround(ids.values[at[axis]])); };
      PlainArray added = base, replaced = base, summed = round.array(extents, 1);
      for_each_place(picked, [&](const Place& at) {
        added.values[base.position(target(at))] += updates(at);
        summed.values[base.position(target(at))] += updates(at);
        replaced.values[base.position(target(at))] = updates(at);
      });
      const Tensor x = round.laid_out(base), u = round.laid_out(updates);
      const Tensor indices = round.laid_out(ids, round.below(2) == 0 ? DType::int32 : DType::int64);
      const auto pick = [&](const Tensor& from) { return gather(from, indices, axis); };
      CHECK(round.gives(pick(x), {picked, [&](const Place& at) { return base(target(at)); }}));
      if (round.has_floats()) CHECK(round.gives(vjp(pick, x, u).second, summed));
      if (axis != 0) continue;
      CHECK(round.gives(scatter_add(x, indices, u), added));
      CHECK(round.gives(scatter_update(x, indices, u), replaced));
      CHECK(round.gives(segment_sum(u, indices, extents[0]), summed));
    }
  });
}

TEST_CASE("products and their gradients equal plain loops", "[plain][product]") {
  for_each_round([](Round& round) {
    const Place batch = {1 + round.below(2), 1 + round.below(3)};
    const Place left = round.broadcasting_to(batch), right = round.broadcasting_to(batch);
    const std::int64_t m = round.extent(), n = round.extent(), k = round.extent();
    const PlainArray a = round.array({left[0], left[1], m, k}), b = round.array({right[0], right[1], k, n});
    const PlainArray g = round.array({std::max(left[0], right[0]), std::max(left[1], right[1]), m, n});
    PlainArray product = round.array(g.extents, 1), by_a = round.array(a.extents, 1),
               by_b = round.array(b.extents, 1);
    for_each_place(g.extents, [&](const Place& at) {
      for (std::int64_t i = 0; i < k; ++i) {
        const std::size_t in_a = a.position(with(at, 3, i)), in_b = b.position(with(at, 2, i));
        product.values[g.position(at)] += a.values[in_a] * b.values[in_b];
        by_a.values[in_a] += g(at) * b.values[in_b];
        by_b.values[in_b] += g(at) * a.values[in_a];
      }
    });
    const Tensor x = round.laid_out(a), y = round.laid_out(b), seed = round.laid_out(g);
    CHECK(round.gives(matmul(x, y), product));
    CHECK(round.gives(linear(x, y, 0), product));
    if (!round.has_floats()) return;
    CHECK(round.gives(vjp([&](const Tensor& v) { return matmul(v, y); }, x, seed).second, by_a));
    CHECK(round.gives(vjp([&](const Tensor& v) { return linear(x, v, 0); }, y, seed).second, by_b));
  });
}

TEST_CASE("row kernels and optimizer steps equal plain loops", "[plain]") {
  for_each_round([](Round& round) {
    if (!round.has_floats()) return;
    const Place extents = round.extents();
    const std::int64_t axis = round.below(extents.size());
    const PlainArray a = round.array(extents), g = round.array(extents);
    const PlainArray logs(extents, [&](const Place& at) {
      double total = 0;
      for (const double value : a.along(axis, at)) total += std::exp(value);
      return a(at) - std::log(total);
    });
    CHECK(near(log_softmax(round.laid_out(a), axis), logs.values,
               round.dtype() < DType::float32 ? 4e-3 : 1e-6));

    const Variable weights(round.laid_out(a));
    optim::Sgd sgd({weights}, {.learning_rate = 2, .momentum = 0.5});
    for (int step = 0; step < 2; ++step) sgd.apply({round.laid_out(g)});
    CHECK(round.gives(weights.value(), {extents, [&](const Place& at) { return a(at) - 5 * g(at); }}));
  });
}
