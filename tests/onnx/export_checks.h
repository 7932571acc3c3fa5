// Exports a function, loads the file, and compares the two. With TAPE_EXPORT_CASES set to a folder, each case
// also stays there, for tools/check_exports.py to run in ONNX Runtime.
#pragma once

#include <fmt/format.h>
#include <tape/io.h>
#include <tape/onnx.h>

#include <cstdlib>

#include "support/checks.h"
#include "support/files.h"

namespace tape::testing {

struct ExportCheck {
  std::string name;
  double tolerance = 1e-5;
  onnx::SaveOptions options{};
};

// The first of `trials` is the example. Gives the bytes of the file, unless it is large.
inline std::string check_export(const ExportCheck& check, const MultiFunction& function,
                                const std::vector<Tensors>& trials) {
  static int cases = 0;
  const ScratchFolder scratch;
  const char* const kept = std::getenv("TAPE_EXPORT_CASES");
  const std::filesystem::path folder =
      kept != nullptr ? std::filesystem::path(kept) / fmt::format("{:04}", cases++) : scratch.path();
  INFO(check.name);
  std::filesystem::create_directories(folder);
  onnx::save(folder / "model.onnx", function, trials[0], check.options);
  const onnx::Model model = onnx::load(folder / "model.onnx");
  if (kept != nullptr) write_file(folder / "case.txt", fmt::format("{}\n{}\n", check.name, check.tolerance));
  for (std::size_t trial = 0; trial < trials.size(); ++trial) {
    const Tensors expected = function(trials[trial]), results = model(trials[trial]);
    REQUIRE(results.size() == expected.size());
    NamedTensors data;
    for (std::size_t i = 0; i < results.size(); ++i) {
      INFO("trial " << trial << ", result " << i);
      CHECK(same(results[i], expected[i], results[i].dtype() >= DType::float16 ? check.tolerance : 0));
      data[model.output_names()[i]] = expected[i];
    }
    for (std::size_t i = 0; i < trials[trial].size(); ++i) data[model.input_names()[i]] = trials[trial][i];
    if (kept != nullptr) save(folder / fmt::format("trial_{}.npz", trial), data);
  }
  return std::filesystem::file_size(folder / "model.onnx") < 1 << 24 ? read_file(folder / "model.onnx") : "";
}

// How many nodes of that type a file has.
inline int count_nodes(const std::string& file, const std::string& type) {
  const std::string field = std::string{'\x22', static_cast<char>(type.size())} + type;
  int count = 0;
  for (std::size_t at = file.find(field); at != file.npos; at = file.find(field, at + 1)) ++count;
  return count;
}

// One normal input of shape [batch, ...] for each of the sizes.
inline std::vector<Tensors> normal_batches(const std::vector<std::int64_t>& example,
                                           const std::vector<std::int64_t>& sizes = {3, 1, 2, 7, 70}) {
  Rng rng(5);
  std::vector<Tensors> trials;
  for (const std::int64_t size : sizes) {
    std::vector<std::int64_t> shape = example;
    shape.insert(shape.begin(), size);
    trials.push_back({rng.normal(shape)});
  }
  return trials;
}

inline MultiFunction of_one(const Function& function) {
  return [function](const Tensors& in) { return Tensors{function(in[0])}; };
}

}  // namespace tape::testing
