// Runs the conformance tests that come with ONNX. A refusal is allowed, and a wrong answer is not.
// Usage: onnx_node_tests FOLDER LEAST_PASSES
#include <fmt/format.h>
#include <tape/compile.h>
#include <tape/onnx.h>

#include <cmath>
#include <fstream>
#include <set>
#include <sstream>

using namespace tape;
namespace fs = std::filesystem;

namespace {

// Only the current tests have one; see tools/write_node_tests.py.
constexpr const char* tolerance_file = "tolerance.txt";

// The tests whose stored answer cannot be matched.
const char* reason_to_leave_out(const std::string& name, bool is_current) {
  if ((name.starts_with("test_training_dropout") && name.find("zero_ratio") == std::string::npos) ||
      name.starts_with("test_bernoulli"))
    return "the answer is random";
  if (name.starts_with("test_logsoftmax_small_log_probability") &&
      (name.ends_with("_expanded") || name.ends_with("_expanded_ver18")))
    return "the graph rounds 1 + tiny to 1 before its Log, so ONNX's own evaluator fails it too";
  if (name == "test_attention_4d_causal_fp16_expanded")
    return "the answer rounds to 16 bits at each step inside Softmax, and is two steps from ours in one "
           "place";
  if (name.starts_with("test_dft_inverse") && is_current)
    return "the answer has float32 noise of 2e-7 where 0 is exact, and allows 1e-7";
  if (is_current) return nullptr;
  if (name == "test_maxunpool_export_with_output_shape")
    return "its indices count in another shape than the output's, which ONNX has since corrected";
  if (name.starts_with("test_cast") && name.find("BFLOAT16") != std::string::npos)
    return "the data is stored as uint16, where the model declares bfloat16";
  if (name == "test_resize_downsample_scales_linear_align_corners" ||
      name == "test_resize_downsample_scales_cubic_align_corners")
    return "it aligns corners to a fractional length, which ONNX has since corrected";
  return nullptr;
}

struct Tolerance {
  double relative = 1e-3, absolute = 1e-7;
};

Tensors numbered_tensors(const fs::path& folder, const char* stem) {
  Tensors tensors;
  const auto next = [&] { return folder / fmt::format("{}_{}.pb", stem, tensors.size()); };
  while (fs::exists(next())) tensors.push_back(onnx::load_tensor(next()));
  return tensors;
}

// Empty if they agree within ONNX's own tolerance. Integers must be equal.
std::string difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  std::ostringstream text;
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    text << actual.dtype() << actual.shape() << " for " << expected.dtype() << expected.shape();
    return text.str();
  }
  if (actual.dtype() < DType::float16)
    return actual.to_vector<std::int64_t>() == expected.to_vector<std::int64_t>() ? "" : "other integers";
  if (actual.dtype() == DType::bfloat16) tolerance.relative = std::max(tolerance.relative, 0x1p-6);
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool close =
        std::isfinite(wanted[i]) &&
        std::abs(got[i] - wanted[i]) <= tolerance.absolute + tolerance.relative * std::abs(wanted[i]);
    if (!close && got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i])))
      return fmt::format("{} for {} at {}", got[i], wanted[i], i);
  }
  return "";
}

// Nothing if the model must read its inputs on the host.
std::optional<Tensors> run_compiled(const onnx::Model& model, const Tensors& inputs) try {
  return compile([&](const Tensors& x) { return model(x); })(inputs);
} catch (const TraceError&) {
  return std::nullopt;
}

struct Outcome {
  std::string fault{};  // empty if it passes
  bool compiles = false;
};

Outcome run_test(const fs::path& folder) {
  const onnx::Model model = onnx::load(folder / "model.onnx");
  Tolerance tolerance;
  std::ifstream(folder / tolerance_file) >> tolerance.relative >> tolerance.absolute;
  Outcome outcome{"no data"};
  for (int set = 0; fs::exists(folder / fmt::format("test_data_set_{}", set)); ++set) {
    const fs::path data = folder / fmt::format("test_data_set_{}", set);
    const Tensors inputs = numbered_tensors(data, "input");
    const Tensors actual = model(inputs);
    const std::optional<Tensors> compiled = run_compiled(model, inputs);
    const Tensors expected = numbered_tensors(data, "output");
    if (actual.size() != expected.size()) return {"another count of outputs"};
    for (std::size_t i = 0; i < actual.size(); ++i) {
      if (const std::string fault = difference(actual[i], expected[i], tolerance); !fault.empty())
        return {fmt::format("output {} has {}", i, fault)};
      if (!compiled) continue;
      if (const std::string fault = difference((*compiled)[i], expected[i], tolerance); !fault.empty())
        return {fmt::format("compiled, output {} has {}", i, fault)};
    }
    outcome = {"", compiled.has_value()};
  }
  return outcome;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw Error("usage: onnx_node_tests FOLDER LEAST_PASSES");
  const std::set<fs::path> folders{fs::directory_iterator(argv[1]), fs::directory_iterator()};
  int passed = 0, compiled = 0, refused = 0, left_out = 0, wrong = 0;
  for (const fs::path& folder : folders) {
    const std::string name = folder.filename();
    const auto report = [&](int& count, const char* verdict, std::string_view why) {
      fmt::print("{} {}: {}\n", verdict, name, why);
      ++count;
    };
    if (const char* reason = reason_to_leave_out(name, fs::exists(folder / tolerance_file))) {
      report(left_out, "left out", reason);
      continue;
    }
    try {
      const auto [fault, compiles] = run_test(folder);
      if (compiles) ++compiled;
      if (fault.empty()) ++passed;
      if (!fault.empty()) report(wrong, "WRONG", fault);
    } catch (const onnx::UnsupportedOps& error) {
      report(refused, "refused", "no op " + error.ops().front());
    } catch (const Error& error) {
      report(refused, "refused", error.what());
    }
  }
  fmt::print("of {}: {} pass ({} under compile too), {} are refused, {} are left out, {} are wrong\n",
             folders.size(), passed, compiled, refused, left_out, wrong);
  return wrong == 0 && passed >= std::stoi(argv[2]) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
