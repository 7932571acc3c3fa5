// Every row of the op table is exported, loaded and compared, or else refused for a primitive that the docs
// list.
#include <tape/functional.h>

#include <set>

#include "onnx/export_checks.h"
#include "ops/table_runs.h"
#include "tape/dispatch/primitives.h"
#include "tape/onnx/export/translate.h"

namespace {

// The names in backquotes between a heading of docs/onnx-export.md and the next.
std::set<std::string> documented_under(const std::string& heading) {
  const std::string page = read_file(source_path("docs/onnx-export.md"));
  const std::size_t start = page.find("## " + heading + "\n");
  REQUIRE(start != page.npos);
  const std::string section = page.substr(start, page.find("\n#", start) - start);
  std::set<std::string> names;
  for (std::size_t at = section.find('`'); at != section.npos; at = section.find('`', at + 1)) {
    const std::size_t end = section.find('`', at + 1);
    names.insert(section.substr(at + 1, end - at - 1));
    at = end;
  }
  return names;
}

// The export column of the table: what the refusal of each of these calls says. All others are exported.
const std::map<std::string, std::string> refused_calls = {
    {"lgamma", "primitive lgamma"},
    {"digamma", "primitive digamma"},
    {"polygamma", "primitive"},
    {"erfc", "primitive erfc"},
    {"erfinv", "primitive erfinv"},
    {"log_ndtr", "primitive log_ndtr"},
    {"cholesky", "primitive cholesky"},
    {"solve_triangular", "primitive solve_triangular"},
    {"solve", "primitive solve"},
    {"inverse", "primitive solve"},
    {"lstsq", "primitive lstsq"},
    {"slogdet", "primitive slogdet"},
    {"qr", "primitive qr"},
    {"eigh", "primitive eigh"},
    {"svd", "primitive svd"},
    {"expm", "primitive expm"},
    {"unique", "on the host"},
    {"nonzero", "on the host"},
};

void for_each_exported_row(const std::function<void(const OpCase&)>& check) {
  for_each_row([&](const OpCase& row) {
    if (!refused_calls.contains(row.call.declared)) check(row);
  });
}

ExportCheck check_of(const OpCase& row, DType dtype, const char* what, bool dynamic_batch = false) {
  const double tolerance = dtype == DType::float64   ? 1e-12
                           : dtype == DType::float32 ? 1e-5
                                                     : 2 * rounding_of(dtype);
  return {(std::ostringstream() << row.call.declared << ' ' << dtype << ' ' << what).str(),
          tolerance,
          {.dynamic_batch = dynamic_batch}};
}

MultiFunction values_of(const OpCase& row, DType dtype, std::int64_t rows = emptied_extent) {
  return [&row, dtype, rows](const Tensors& x) { return row.call.run({x, dtype, rows}); };
}

// The gradients of the results' squares, and the tangents of those along the inputs.
MultiFunction derivatives_of(const OpCase& row, DType dtype, std::int64_t rows = emptied_extent) {
  return [&row, dtype, rows](const Tensors& x) {
    const Tensors sources = each(x, [](const Tensor& given) { return stop_gradient(given); });
    const Tensors floats = floats_among(sources);
    ForwardAccumulator accumulator(floats[0], stop_gradient(floats[0]) * 0.5 + 1);
    for (std::size_t i = 1; i < floats.size(); ++i)
      accumulator.watch(floats[i], stop_gradient(floats[i]) - 1);
    GradientTape tape;
    tape.watch(floats);
    const Tensors squares = each(floats_among(row.call.run({sources, dtype, rows})),
                                 [](const Tensor& y) { return square(y + 0.5); });
    Tensors all = tape.gradient(squares, floats, {.unconnected = Unconnected::zero});
    for (std::size_t i = 0; i < floats.size(); ++i) all.push_back(accumulator.jvp(all[i], Unconnected::zero));
    return all;
  };
}

// A determinant's gradient is plain ops only up to 3 x 3.
bool has_exported_derivatives(const OpCase& row) {
  return differentiable(row) && (row.call.declared != "det" || row.inputs[0].dim(-1) <= 3);
}

MultiFunction over_examples(const MultiFunction& function) {
  return [function](const Tensors& x) { return vmap(function)(x); };
}

// Copies of the inputs along a new axis, whose data `change` makes differ.
Tensors examples_of(const OpCase& row, std::int64_t count, const Function& change) {
  return each(row.inputs, [&](const Tensor& x) {
    const Tensor copies = stack(Tensors(count, x), 0);
    return is_data(x) ? change(copies) : copies;
  });
}

}  // namespace

TEST_CASE("each primitive is mapped, or the docs list it", "[onnx][export]") {
  const std::set<std::string> refused = documented_under("Refused primitives");
  const std::set<std::string> unseen = documented_under("Primitives that no file needs");
  std::size_t listed = 0;
  for (const std::string_view name : detail::primitive_names) {
    INFO(name);
    const std::size_t mentions = refused.count(std::string(name)) + unseen.count(std::string(name));
    CHECK(mentions == (detail::exporter::has_mapping(name) ? 0 : 1));
    listed += mentions;
  }
  CHECK(listed == refused.size() + unseen.size());
}

TEST_CASE("the table's refused calls are refused by name", "[onnx][export]") {
  const ScratchFolder folder;
  std::set<std::string> met;
  for_each_row([&](const OpCase& row) {
    const auto refusal = refused_calls.find(row.call.declared);
    if (refusal == refused_calls.end()) return;
    met.insert(refusal->first);
    const std::string line = row.call.location.substr(0, row.call.location.size() - 1);
    CHECK(throws<Error>([&] { onnx::save(folder / "f.onnx", values_of(row, DType::float64), row.inputs); },
                        {refusal->second, line}));
  });
  CHECK(met.size() == refused_calls.size());
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE("the table's other calls are exported in every dtype", "[onnx][export]") {
  for_each_exported_row([](const OpCase& row) {
    for (const DType dtype : all_dtypes) {
      if (!takes(row, dtype)) continue;
      // NumPy has no bfloat16, so the file casts from float32 and back.
      const auto recast = [&](DType from, DType to) {
        return
            [=](const Tensor& x) { return dtype == DType::bfloat16 && x.dtype() == from ? cast(x, to) : x; };
      };
      const Function inwards = recast(DType::float32, dtype), outwards = recast(dtype, DType::float32);
      check_export(check_of(row, dtype, "values"),
                   [&](const Tensors& x) { return each(values_of(row, dtype)(each(x, inwards)), outwards); },
                   {each(inputs_in(row, dtype), outwards)});
    }
  });
}

TEST_CASE("their derivatives are exported, to the second order", "[onnx][export]") {
  for_each_exported_row([](const OpCase& row) {
    for (const DType dtype : {DType::float32, DType::float64}) {
      if (!has_exported_derivatives(row)) continue;
      ExportCheck check = check_of(row, dtype, "derivatives");
      check.tolerance *= 10;
      check_export(check, derivatives_of(row, dtype), {inputs_in(row, dtype)});
    }
  });
}

TEST_CASE("they are exported for any count of examples", "[onnx][export]") {
  Rng rng(3);
  const auto varied = [&](const Tensor& x) {
    Tensor scales = rng.uniform({x.dim(0)}, 0.9, 1, x.dtype());
    while (scales.rank() < x.rank()) scales = expand_dims(scales, -1);
    return cast(x * scales, DType::float32);
  };
  for_each_exported_row([&](const OpCase& row) {
    // Each example has a generator of its own, which no file can follow.
    if (row.inputs.empty() || row.takes == Takes::booleans || row.call.declared == "dropout") return;
    std::vector<Tensors> trials;
    for (const int count : {2, 1, 37}) trials.push_back(examples_of(row, count, varied));
    // With a filter for each example, the examples are the groups of one Conv, and ONNX fixes their count.
    if (row.call.declared.starts_with("conv")) return;
    check_export(check_of(row, DType::float32, "examples", true),
                 over_examples(values_of(row, DType::float32)), trials);
    if (!has_exported_derivatives(row)) return;
    ExportCheck check = check_of(row, DType::float32, "examples' derivatives", true);
    check.tolerance *= 10;
    check_export(check, over_examples(derivatives_of(row, DType::float32)), trials);
  });
}

TEST_CASE("they are exported for empty tensors", "[onnx][export]") {
  const auto emptied = [](Tensor x) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.dim(axis) == emptied_extent) x = slice(x, axis, 0, 0);
    }
    return x;
  };
  for_each_exported_row([&](const OpCase& row) {
    if (row.inputs.empty() || row.takes == Takes::booleans || row.quirk == Quirk::keeps_its_extents) return;
    const Tensors inputs = each(inputs_in(row, DType::float32), emptied);
    check_export(check_of(row, DType::float32, "empty"), values_of(row, DType::float32, 0), {inputs});
    if (has_exported_derivatives(row))
      check_export(check_of(row, DType::float32, "empty derivatives"), derivatives_of(row, DType::float32, 0),
                   {inputs});
  });
}

TEST_CASE("they are exported with ties, NaN, infinities and extreme integers", "[onnx][export]") {
  Rng rng(4);
  // The first needs sorted rows. The docs say where the others differ.
  const std::set<std::string> left_out = {"searchsorted", "silu", "attention"};
  const std::map<DType, Tensor> awkward = {
      {DType::float32, tensor({not_a_number, infinity, -infinity, -infinity, 0.0, 0.0, 1.0, 1.0, -1.0, 2.0,
                               2.0, -2.5, 0.5, 3.0})},
      {DType::int32, tensor<int>({INT32_MIN, INT32_MAX, -7, -3, -2, -1, 1, 1, 2, 3, 7, 40})},
      {DType::uint8, tensor<std::uint8_t>({1, 1, 2, 3, 7, 128, 200, 255})}};
  for_each_exported_row([&](const OpCase& row) {
    for (const auto& [dtype, values] : awkward) {
      if (row.inputs.empty() || !takes(row, dtype) || left_out.contains(row.call.declared)) continue;
      const auto picked = [&, &from = values](const Tensor& x) {
        return gather(from, rng.integers(x.shape(), 0, from.size()));
      };
      check_export(check_of(row, dtype, "edges"), over_examples(values_of(row, dtype)),
                   {examples_of(row, 40, picked)});
    }
  });
}
