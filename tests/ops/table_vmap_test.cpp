// The op table under vmap, against a loop and a stack.
#include <tape/compile.h>
#include <tape/functional.h>

#include <set>

#include "ops/table_runs.h"

namespace {

using MappedAxes = std::vector<std::optional<int>>;

bool reads_on_host(const OpCase& row) {
  return row.call.declared == "nonzero" || row.call.declared == "unique";
}

// Another valid input: the same elements in another order. Coordinates and sorted rows stay whole.
Tensor variant_of(const OpCase& row, const Tensor& x, int example) {
  if (x.rank() == 0) return is_floating(x.dtype()) ? x * (1 - example / 8.0) : x;
  if (row.call.declared == "searchsorted") return cast(cast(x, DType::float64) + example, x.dtype());
  return x.dtype() == DType::int64 ? roll(x, x.rank() > 1 || x.dim(0) > 2 ? example : 0, 0)
                                   : reshape(roll(reshape(x, {-1}), example, 0), x.shape());
}

Tensors example_inputs(const OpCase& row, Tensors inputs, unsigned subset, int example) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if ((subset >> i & 1U) != 0) inputs[i] = variant_of(row, inputs[i], example);
  }
  return inputs;
}

Tensors stacked(const std::vector<Tensors>& lists, int axis) {
  Tensors results;
  results.reserve(lists[0].size());
  for (std::size_t i = 0; i < lists[0].size(); ++i) {
    Tensors pieces;
    pieces.reserve(lists.size());
    for (const Tensors& list : lists) pieces.push_back(list[i]);
    results.push_back(stack(pieces, std::min(axis, pieces[0].rank())));
  }
  return results;
}

// vmap has one axis for each argument, so each input is one.
MultiFunction mapped_over(const MultiFunction& function, MappedAxes axes) {
  return [=](Tensors inputs) {
    constexpr std::size_t most_inputs = 5;
    const std::size_t count = inputs.size();
    REQUIRE(count <= most_inputs);
    MappedAxes all_axes = axes;
    all_axes.resize(most_inputs);
    inputs.resize(most_inputs);
    const auto by_argument = [&](auto... x) {
      Tensors list = {std::move(x)...};
      list.resize(count);
      return function(list);
    };
    return vmap(by_argument, {all_axes})(inputs[0], inputs[1], inputs[2], inputs[3], inputs[4]);
  };
}

// The inputs in `subset` are mapped along `axis`, or along their last if they have no such axis.
struct MappedCase {
  MappedCase(const OpCase& row, DType dtype, unsigned subset, int axis, int count = 2) {
    const Tensors plain = inputs_in(row, dtype);
    examples.reserve(count);
    for (int example = 0; example < count; ++example)
      examples.push_back(example_inputs(row, plain, subset, example));
    inputs = stacked(examples, axis);
    for (std::size_t i = 0; i < plain.size(); ++i) {
      const bool mapped = (subset >> i & 1U) != 0;
      axes.push_back(mapped ? std::optional(std::min(axis, plain[i].rank())) : std::nullopt);
      if (!mapped) inputs[i] = plain[i];
    }
  }

  Tensors by_loop(const MultiFunction& function) const {
    std::vector<Tensors> results;
    std::ranges::transform(examples, std::back_inserter(results), function);
    return stacked(results, 0);
  }

  std::vector<Tensors> examples;
  Tensors inputs;
  MappedAxes axes;
};

void for_each_subset(const std::function<void(const OpCase&, unsigned)>& check) {
  for_each_row([&](const OpCase& row) {
    for (unsigned subset = 1; !reads_on_host(row) && subset < 1U << row.inputs.size(); ++subset) {
      INFO("mapped inputs, as bits: " << subset);
      check(row, subset);
    }
  });
}

MultiFunction values_of(const OpCase& row, DType dtype) {
  return [&row, dtype](const Tensors& x) { return row.call.run({x, dtype}); };
}

MultiFunction with_derivatives(const OpCase& row, DType dtype) {
  return [&row, dtype](const Tensors& x) {
    Tensors results = row.call.run({each(x, fresh_copy), dtype});
    if (!differentiable(row) || !is_floating(dtype)) return results;
    std::ranges::copy(gradients(row, x, dtype), std::back_inserter(results));
    std::ranges::copy(tangents(row, x, dtype), std::back_inserter(results));
    return results;
  };
}

}  // namespace

TEST_CASE("vmap is a loop, on every axis and for every subset of the inputs", "[ops][table]") {
  for_each_subset([](const OpCase& row, unsigned subset) {
    const DType dtype = usual_dtype(row);
    const MultiFunction function = with_derivatives(row, dtype);
    const int last = std::ranges::max(row.inputs, {}, &Tensor::rank).rank();
    const Tensors expected = MappedCase(row, dtype, subset, 0, 5).by_loop(function);
    for (int axis = 0; axis <= last; ++axis) {
      const MappedCase batch(row, dtype, subset, axis, 5);
      CHECK(all_same(mapped_over(function, batch.axes)(batch.inputs), expected, 1e-13));
    }
  });
}

TEST_CASE("vmap takes every dtype, and batches of one and of none", "[ops][table]") {
  for_each_subset([](const OpCase& row, unsigned subset) {
    for (const DType dtype : all_dtypes) {
      if (!takes(row, dtype)) continue;
      INFO(dtype);
      const MappedCase batch(row, dtype, subset, 0);
      const MultiFunction function = with_derivatives(row, dtype);
      const Tensors expected = batch.by_loop(function);
      for (int count = dtype == usual_dtype(row) ? 0 : 2; count <= 2; ++count) {
        const auto first = [&](const Tensor& x) { return slice(x, 0, 0, count); };
        Tensors inputs = batch.inputs;
        for (std::size_t i = 0; i < inputs.size(); ++i)
          inputs[i] = batch.axes[i] ? first(inputs[i]) : inputs[i];
        CHECK(all_same(mapped_over(function, batch.axes)(inputs), each(expected, first),
                       derivative_rounding_of(dtype)));
      }
    }
  });
}

TEST_CASE("vmap of an op can be differentiated and compiled", "[ops][table]") {
  for_each_subset([](const OpCase& row, unsigned subset) {
    const DType dtype = usual_dtype(row);
    const MappedCase batch(row, dtype, subset, 0);
    const MultiFunction function = with_derivatives(row, dtype);
    CHECK(all_same(compile(mapped_over(function, batch.axes))(batch.inputs), batch.by_loop(function), 1e-13));
    if (!differentiable(row)) return;

    const MultiFunction mapped = mapped_over(values_of(row, dtype), batch.axes);
    const MultiFunction looped = [&](const Tensors& x) {
      std::vector<Tensors> results(2, x);
      for (int example = 0; example < 2; ++example) {
        for (std::size_t i = 0; i < x.size(); ++i) results[example][i] = batch.axes[i] ? x[i][example] : x[i];
        results[example] = row.call.run({results[example], dtype});
      }
      return stacked(results, 0);
    };
    const auto directions = [](const Tensors& tensors) {
      return each(tensors, [](const Tensor& x) { return is_data(x) ? weights_like({x})[0] : Tensor(); });
    };
    const auto derivatives = [&](const MultiFunction& batched) {
      const auto [values, forward] = jvps(batched, batch.inputs, directions(batch.inputs));
      Tensors all = vjps(batched, batch.inputs, directions(values)).second;
      all.insert(all.end(), forward.begin(), forward.end());
      std::erase_if(all, [](const Tensor& x) { return !x.defined(); });
      return all;
    };
    CHECK(all_same(derivatives(mapped), derivatives(looped), 1e-13));
  });
}

TEST_CASE("two vmaps of an op nest, whichever inputs each of them maps", "[ops][table]") {
  for_each_subset([](const OpCase& row, unsigned inner) {
    const DType dtype = usual_dtype(row);
    const MultiFunction function = with_derivatives(row, dtype);
    const MappedCase batch(row, dtype, inner, 0, 3);
    const MultiFunction once = mapped_over(function, batch.axes);
    const unsigned every = (1U << row.inputs.size()) - 1;
    for (const unsigned outer : std::set{every, inner, inner == every ? 1 : every - inner}) {
      Tensors other = batch.inputs;
      Tensors inputs = batch.inputs;
      MappedAxes axes(inputs.size());
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if ((outer >> i & 1U) == 0) continue;
        other[i] = batch.axes[i] ? flip(other[i], 0) : variant_of(row, other[i], 1);
        inputs[i] = stack({inputs[i], other[i]});
        axes[i] = 0;
      }
      CHECK(all_same(mapped_over(once, axes)(inputs), stacked({once(batch.inputs), once(other)}, 0), 1e-13));
    }
  });
}

TEST_CASE("under vmap, a bad index of one example never reaches the next", "[ops][table]") {
  for_each_subset([](const OpCase& row, unsigned subset) {
    const DType dtype = usual_dtype(row);
    const MappedCase batch(row, dtype, subset, 0, 3);
    for (std::size_t i = 0; i < row.inputs.size(); ++i) {
      if (row.inputs[i].dtype() != DType::int64 || !batch.axes[i]) continue;
      // The first index that one example refuses, and -1.
      Tensors one = batch.examples[1];
      const auto refuses = [&](int index) {
        one[i] = full(one[i].shape(), index, DType::int64);
        return static_cast<bool>(throws<IndexError>([&] { row.call.run({one, dtype}), synchronize(); }));
      };
      int bound = 0;
      while (!refuses(bound)) ++bound;
      for (const int index : {bound, -1}) {
        Tensors inputs = batch.inputs;
        inputs[i] = inputs[i].at(1).set(index);
        CHECK(
            throws<IndexError>([&] { mapped_over(values_of(row, dtype), batch.axes)(inputs), synchronize(); },
                               {row.call.reported + ":", row.call.location}));
      }
    }
  });
}

TEST_CASE("ops whose shapes depend on mapped values are refused", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    if (!reads_on_host(row)) return;
    const MappedCase batch(row, usual_dtype(row), 1, 0);
    CHECK(throws<TraceError>(
        [&] { return mapped_over(values_of(row, usual_dtype(row)), batch.axes)(batch.inputs); },
        {row.call.reported + ":", "vmap"}));
  });
}
