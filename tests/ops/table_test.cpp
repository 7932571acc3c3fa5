// What must hold for every row of the op table. TAPE_TEST_DEVICE=cuda runs it all on that device.
#include <tape/compile.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <sstream>

#include "ops/table_runs.h"
#include "support/files.h"

namespace {

// How often each function is declared, outside namespace detail and classes.
std::map<std::string, int> declarations(const std::string& header) {
  std::map<std::string, int> counts;
  std::istringstream lines(read_file(source_path(header)));
  bool in_detail = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.find("namespace detail") != std::string::npos) in_detail = line[0] != '}';
    line = line.substr(0, line.find("//"));
    const std::size_t open = line.find('(');
    if (in_detail || open == std::string::npos || line[0] == ' ') continue;
    const std::size_t start = line.rfind(' ', open) + 1;
    ++counts[line.substr(start, open - start)];
  }
  return counts;
}

std::map<std::string, int> declared_ops() {
  std::map<std::string, int> declared;
  for (const std::string header : {"api/ops.h", "api/creation.h", "special.h", "linalg.h"})
    declared.merge(declarations("include/tape/" + header));
  return declared;
}

}  // namespace

TEST_CASE("every declared op has a row in the table, and is explained", "[ops][table]") {
  const Rows table = op_table();
  const std::string reference =
      read_file(source_path("docs/ops.md")) + read_file(source_path("docs/linalg.md"));
  const std::string header =
      read_file(source_path("include/tape/api/ops.h")) + read_file(source_path("include/tape/special.h"));
  std::map<std::string, int> declared = declared_ops();
  declared.merge(std::map<std::string, int>{{"operator()", 1}, {"at", 2}});
  for (const auto& entry : declared) {
    const std::string& name = entry.first;
    INFO(name);
    CHECK(std::ranges::count(table, name, [](const OpCase& row) { return row.call.declared; }) >=
          entry.second);
    const std::size_t start = header.find(' ' + name + '(');
    const bool commented =
        start != std::string::npos && header.find("///<", start) < header.find('\n', start);
    if (!name.starts_with("operator")) CHECK((commented || reference.find('`' + name) != std::string::npos));
  }
  for (const OpCase& row : table) CHECK(declared.contains(row.call.declared));
}

TEST_CASE("every declared op is timed by the sweep", "[ops]") {
  const std::string rows = read_file(source_path("benchmarks/sweep/rows.cpp"));
  for (const auto& entry : declared_ops()) {
    const std::string& name = entry.first;
    // The time of the last two is the caller's own: a literal, and a function that fills.
    if (name.starts_with("operator") || name == "tensor" || name == "generate") continue;
    INFO(name);
    const auto is_called_after = [&](char before) { return rows.find(before + name + '(') != rows.npos; };
    CHECK(std::ranges::any_of(std::string_view(" (:"), is_called_after));
  }
}

TEST_CASE("ops give their reference values, with either index dtype", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    const DType dtype = usual_dtype(row);
    const Tensors inputs = inputs_in(row, dtype);
    CHECK(all_same(row.call.run({inputs, dtype}), row.expected, 1e-14));
    const auto narrow = [](const Tensor& x) { return x.dtype() == DType::int64 ? cast(x, DType::int32) : x; };
    CHECK(all_same(row.call.run({each(inputs, narrow), dtype}), row.expected, 1e-14));
  });
}

// On the CPU itself, this shows that a run repeats bit for bit.
TEST_CASE("values and derivatives stay on their device, and match the CPU's", "[ops][table]") {
  const auto everything = [](const OpCase& row, DType dtype, Device device) {
    const DeviceScope scope(device);
    const Tensors inputs = each(inputs_in(row, dtype), [&](const Tensor& x) { return x.to(device); });
    // An op runs where its inputs are, whatever the default device is.
    const DeviceScope elsewhere(inputs.empty() ? device : Device::cpu());
    Tensors results = row.call.run({inputs, dtype});
    if (differentiable(row) && is_floating(dtype)) {
      std::ranges::copy(gradients(row, inputs, dtype), std::back_inserter(results));
      std::ranges::copy(tangents(row, inputs, dtype), std::back_inserter(results));
    }
    CHECK(std::ranges::all_of(results, [&](const Tensor& y) { return y.device() == device; }));
    return results;
  };
  for_each_row([&](const OpCase& row) {
    const Device device = default_device();
    for (const DType dtype : all_dtypes) {
      if (!takes(row, dtype)) continue;
      INFO(dtype);
      CHECK(all_same(everything(row, dtype, device), everything(row, dtype, Device::cpu()),
                     device == Device::cpu() ? 0 : derivative_rounding_of(dtype)));
    }
    for (std::size_t i = 0; device != Device::cpu() && row.inputs.size() > 1 && i < row.inputs.size(); ++i) {
      Tensors apart = inputs_in(row, usual_dtype(row));
      apart[i] = apart[i].to(Device::cpu());
      CHECK(throws<DeviceError>([&] { return row.call.run({apart, usual_dtype(row)}); },
                                {row.call.reported + ":", row.call.location}));
    }
  });
}

TEST_CASE("ops agree across dtypes, and round 16-bit results once", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    for (const DType dtype : all_dtypes) {
      if (!takes(row, dtype) || row.takes == Takes::booleans) continue;
      INFO(dtype);
      const bool half = dtype == DType::float16 || dtype == DType::bfloat16;
      const DType wide = half ? DType::float32 : DType::float64;
      const Tensors exact = row.call.run({inputs_in(row, dtype, wide), wide});
      const bool inexact = dtype == DType::float32 || row.quirk == Quirk::rounds_each_step;
      CHECK(all_same(row.call.run({inputs_in(row, dtype), dtype}), floats_as(exact, dtype),
                     inexact ? rounding_of(dtype) : 0));
    }
  });
}

TEST_CASE("derivatives agree across float dtypes", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    if (!differentiable(row)) return;
    for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32}) {
      if (!takes(row, dtype)) continue;
      INFO(dtype);
      const double tolerance = derivative_rounding_of(dtype);
      const Tensors narrow = inputs_in(row, dtype);
      const Tensors wide = inputs_in(row, dtype, DType::float64);
      CHECK(all_same(gradients(row, narrow, dtype), floats_as(gradients(row, wide, DType::float64), dtype),
                     tolerance));
      CHECK(all_same(tangents(row, narrow, dtype), floats_as(tangents(row, wide, DType::float64), dtype),
                     tolerance));
    }
  });
}

TEST_CASE("strides do not change results or gradients", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    for (const DType dtype : all_dtypes) {
      if (!takes(row, dtype)) continue;
      INFO(dtype);
      const Tensors inputs = inputs_in(row, dtype);
      const Tensors dense = row.call.run({inputs, dtype});
      for (const auto layout : layouts) {
        CHECK(all_same(row.call.run({each(inputs, layout), dtype}), dense, rounding_of(dtype)));
        if (differentiable(row) && dtype == DType::float32)
          CHECK(all_same(gradients(row, inputs, dtype, layout), gradients(row, inputs, dtype), 1e-6));
      }
    }
  });
}

// A tape around a compiled function makes it go through the interpreter.
TEST_CASE("ops and their derivatives are the same when compiled, and when interpreted", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    for (const DType dtype : all_dtypes) {
      if (!takes(row, dtype)) continue;
      INFO(dtype);
      const Tensors inputs = inputs_in(row, dtype);
      const bool has_derivatives = differentiable(row) && is_floating(dtype);
      const auto everything = [&](const Tensors& x) {
        Tensors results = row.call.run({x, dtype});
        if (!has_derivatives) return results;
        std::ranges::copy(gradients(row, x, dtype), std::back_inserter(results));
        std::ranges::copy(tangents(row, x, dtype), std::back_inserter(results));
        return results;
      };
      const auto compiled = compile(everything);
      if (row.call.declared == "nonzero" || row.call.declared == "unique") {
        CHECK(throws<TraceError>([&] { return compiled(inputs); }, {row.call.reported}));
        continue;
      }
      const Tensors expected = everything(inputs);
      CHECK(all_same(compiled(inputs), expected, derivative_rounding_of(dtype)));
      const auto on_views = compile([&](const Tensors& x) { return everything(each(x, column_major)); });
      CHECK(all_same(on_views(each(inputs, with_gaps)), expected, derivative_rounding_of(dtype)));
      const GradientTape around;
      CHECK(all_same(compiled(inputs), expected));
      CHECK(compiled.stats().traces == 1);
    }
  });
}

TEST_CASE("gradients pass through compiled ops", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    if (!differentiable(row) || row.call.declared == "nonzero" || row.call.declared == "unique") return;
    const Tensors sources = each(row.inputs, fresh_copy);
    const auto compiled = compile([&](const Tensors& x) { return row.call.run({x, DType::float64}); });
    GradientTape tape;
    tape.watch(floats_among(sources));
    const Tensors results = floats_among(compiled(sources));
    CHECK(all_same(tape.gradient(results, floats_among(sources), {weights_like(results), Unconnected::zero}),
                   gradients(row, row.inputs, DType::float64)));
  });
}

TEST_CASE("a broadcast input acts as its copy does", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    const DType dtype = usual_dtype(row);
    for (const int axis : {0, -1}) {
      const Tensors views = each(inputs_in(row, dtype), [&](const Tensor& x) {
        return x.rank() == 0 ? x : broadcast_to(fresh_copy(slice(x, axis, 0, 1)), x.shape());
      });
      CHECK(all_same(row.call.run({views, dtype}), row.call.run({each(views, fresh_copy), dtype}), 1e-14));
    }
  });
}

TEST_CASE("ops and their derivatives take empty tensors", "[ops][table]") {
  const auto emptied = [](Tensor x) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.dim(axis) == emptied_extent) x = slice(x, axis, 0, 0);
    }
    return x;
  };
  for_each_row([&](const OpCase& row) {
    if (row.inputs.empty() || row.quirk == Quirk::keeps_its_extents) return;
    const DType dtype = usual_dtype(row);
    const Tensors inputs = each(inputs_in(row, dtype), emptied);
    CHECK(std::ranges::any_of(inputs, [](const Tensor& x) { return x.size() == 0; }));
    const MultiFunction function = [&](const Tensors& x) { return row.call.run({x, dtype, 0}); };
    const auto blank = [](const Tensor& x) { return zeros_like(x); };
    CHECK(all_same(each(function(inputs), blank), each(each(row.expected, emptied), blank)));
    // A mean over nothing is NaN, which has no slope to compare with.
    const auto without_nan = [&](const Tensors& x) {
      return each(function(x), [](const Tensor& y) { return where(is_finite(y), y, 0); });
    };
    if (differentiable(row)) check_gradients(without_nan, inputs, {.order = 2});
  });
}

TEST_CASE("reusing buffers changes no result, and nothing that is still held", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    const DType dtype = usual_dtype(row);
    const Tensors original = inputs_in(row, dtype);
    const Tensors held = each(original, fresh_copy);
    const Tensors copied = row.call.run({held, dtype});
    CHECK(all_same(row.call.run({each(held, fresh_copy), dtype}), copied));
    const auto view = [](const Tensor& x) { return reshape(x, x.shape()); };
    CHECK(all_same(row.call.run({each(held, view), dtype}), copied));
    CHECK(all_same(held, original));
    if (!differentiable(row)) return;
    CHECK(all_same(gradients(row, held, dtype), gradients(row, held, dtype, std::identity())));
    CHECK(all_same(held, original));
  });
}

TEST_CASE("both modes match finite differences, to the third order", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    if (!differentiable(row)) return;
    if (row.quirk == Quirk::blocks_gradients) {
      CHECK(same(gradients(row, row.inputs, DType::float64)[0], zeros_like(row.inputs[0])));
    } else {
      check_gradients([&](const Tensors& x) { return row.call.run({x, DType::float64}); }, row.inputs,
                      {.order = 3});
    }
  });
}

TEST_CASE("forward mode is the transpose of reverse mode", "[ops][table]") {
  const auto projection = [](const Tensors& derivatives) {
    const Tensors weights = weights_like(derivatives);
    Tensor total = reals(0);
    for (std::size_t i = 0; i < weights.size(); ++i) total += sum(derivatives[i] * weights[i]);
    return total;
  };
  for_each_row([&](const OpCase& row) {
    if (!differentiable(row)) return;
    CHECK(same(projection(tangents(row, row.inputs, DType::float64)),
               projection(gradients(row, row.inputs, DType::float64)), 1e-13));
  });
}

TEST_CASE("a wrong dtype is refused, with the op's name and the caller's line", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    const std::string name = row.call.reported + ":";
    const std::string location = row.inputs.empty() ? "" : row.call.location;
    for (const DType dtype : all_dtypes) {
      if (takes(row, dtype)) continue;
      const std::string spelled = (std::ostringstream() << dtype).str();
      CHECK(throws<InvalidArgument>([&] { return row.call.run({inputs_in(row, dtype), dtype}); },
                                    {name, spelled, location}));
    }
    if (std::ranges::count_if(row.inputs, is_data) < 2 || row.takes == Takes::booleans) return;
    for (std::size_t i = 0; i < row.inputs.size(); ++i) {
      if (!is_data(row.inputs[i])) continue;
      Tensors mixed = inputs_in(row, DType::float32);
      mixed[i] = cast(mixed[i], DType::float16);
      CHECK(throws<InvalidArgument>([&] { return row.call.run({mixed, DType::float32}); },
                                    {name, "float16", "float32", "cast", location}));
    }
  });
}

TEST_CASE("a bad input is refused, with the op's name and the caller's line", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    const std::vector<std::string> words = {row.call.reported + ":", row.call.location};
    for (std::size_t i = 0; i < row.inputs.size(); ++i) {
      Tensors inputs = inputs_in(row, usual_dtype(row));
      const Tensor good = inputs[i];
      const auto run = [&] { return row.call.run({inputs, usual_dtype(row)}); };
      inputs[i] = Tensor();
      CHECK(throws<InvalidArgument>(run, words));
      for (const int index : {-1, 99}) {
        if (good.dtype() != DType::int64) continue;
        inputs[i] = full(good.shape(), index, DType::int64);
        CHECK(throws<IndexError>([&] { run(), synchronize(); },
                                 {words[0], words[1], "is " + std::to_string(index)}));
      }
      // Some of these shapes are fine for some ops.
      for (const Shape& shape :
           {Shape{}, Shape{0}, Shape{7}, Shape{5, 7}, Shape{0, 5, 1}, Shape(std::vector(16, 1))}) {
        inputs[i] = zeros(shape, good.dtype());
        try {
          run();
          synchronize();
        } catch (const Error& error) {
          CHECK(mentions(error.what(), words));
        }
      }
    }
  });
}

TEST_CASE("an op that throws leaves the operands that it was offered intact", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    const DType dtype = usual_dtype(row);
    for (std::size_t i = 0; i < row.inputs.size(); ++i) {
      Tensors original = inputs_in(row, dtype);
      for (const Tensor& bad : {zeros({5, 7}, original[i].dtype()), cast(original[i], DType::uint8)}) {
        original[i] = bad;
        Arguments offered{each(original, fresh_copy), dtype};
        try {
          row.call.run_on(offered);
          synchronize();
        } catch (const InvalidArgument&) {
          CHECK(all_same(offered.tensors, original));
        } catch (const IndexError&) {
          if (default_device() == Device::cpu()) CHECK(all_same(offered.tensors, original));
        }
      }
    }
  });
}

TEST_CASE("every result is a new tensor, and a tape forgets the op with it", "[ops][table]") {
  for_each_row([](const OpCase& row) {
    if (!differentiable(row)) return;
    const Tensors inputs = each(row.inputs, fresh_copy);
    const Tensors results = floats_among(row.call.run({inputs, DType::float64}));
    GradientTape tape;
    tape.watch(floats_among(inputs));
    row.call.run({inputs, DType::float64});
    CHECK(tape.recorded_ops() == 0);
    const Tensors answers = tape.gradient(results, floats_among(inputs), {.unconnected = Unconnected::none});
    CHECK(std::ranges::none_of(answers, &Tensor::defined));
  });
}

TEST_CASE("CheckNumerics judges an op by its result, and names it with the caller's line", "[ops][table]") {
  const auto finite = [](const Tensors& tensors) {
    return std::ranges::all_of(tensors, [](const Tensor& x) { return all(is_finite(x)).item<bool>(); });
  };
  for_each_row([&](const OpCase& row) {
    if (!differentiable(row)) return;
    for (const auto& [dtype, scale] : {std::pair{DType::float32, 0.0},
                                       {DType::float32, -1},
                                       {DType::float32, 2e37},
                                       {DType::float16, 5e3}}) {
      if (!takes(row, dtype)) continue;
      const Tensors inputs = each(row.inputs, [type = dtype, by = scale](const Tensor& x) {
        return is_data(x) ? cast(x * by, type) : x;
      });
      const auto run = [&, type = dtype] { return row.call.run({inputs, type}); };
      const Tensors unchecked = run();
      const bool blamed = finite(inputs) && !finite(unchecked);
      const CheckNumerics guard;
      if (blamed) {
        CHECK(throws<NumericsError>(run, {row.call.reported + ":", row.call.location}));
      } else {
        CHECK(all_same(run(), unchecked));
      }
    }
  });
}
