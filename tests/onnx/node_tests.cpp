// Runs the conformance tests that come with ONNX. A refusal is allowed, and a wrong answer is not.
// Usage: onnx_node_tests FOLDER LEAST_PASSES
#include <fmt/format.h>
#include <tape/onnx.h>

#include <cmath>
#include <set>
#include <sstream>

using namespace tape;
namespace fs = std::filesystem;

namespace {

// The tests whose stored answer cannot be matched.
const char* reason_to_leave_out(const std::string& name) {
  if (name.starts_with("test_training_dropout") && name.find("zero_ratio") == std::string::npos)
    return "the answer is random";
  if (name.starts_with("test_cast") && name.find("BFLOAT16") != std::string::npos)
    return "the data is stored as uint16, where the model declares bfloat16";
  return nullptr;
}

Tensors numbered_tensors(const fs::path& folder, const char* stem) {
  Tensors tensors;
  const auto next = [&] { return folder / fmt::format("{}_{}.pb", stem, tensors.size()); };
  while (fs::exists(next())) tensors.push_back(onnx::load_tensor(next()));
  return tensors;
}

// Empty if they agree within ONNX's own tolerance. Integers must be equal.
std::string difference(const Tensor& actual, const Tensor& expected) {
  std::ostringstream text;
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    text << actual.dtype() << actual.shape() << " for " << expected.dtype() << expected.shape();
    return text.str();
  }
  if (actual.dtype() < DType::float16)
    return actual.to_vector<std::int64_t>() == expected.to_vector<std::int64_t>() ? "" : "other integers";
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool close =
        std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= 1e-7 + 1e-3 * std::abs(wanted[i]);
    if (!close && got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i])))
      return fmt::format("{} for {} at {}", got[i], wanted[i], i);
  }
  return "";
}

std::string run_test(const fs::path& folder) {
  const onnx::Model model = onnx::load(folder / "model.onnx");
  int count = 0;
  for (; fs::exists(folder / fmt::format("test_data_set_{}", count)); ++count) {
    const fs::path data = folder / fmt::format("test_data_set_{}", count);
    const Tensors actual = model(numbered_tensors(data, "input"));
    const Tensors expected = numbered_tensors(data, "output");
    if (actual.size() != expected.size()) return "another count of outputs";
    for (std::size_t i = 0; i < actual.size(); ++i) {
      if (const std::string fault = difference(actual[i], expected[i]); !fault.empty())
        return fmt::format("output {} has {}", i, fault);
    }
  }
  return count > 0 ? "" : "no data";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw Error("usage: onnx_node_tests FOLDER LEAST_PASSES");
  const std::set<fs::path> folders{fs::directory_iterator(argv[1]), fs::directory_iterator()};
  int passed = 0, refused = 0, left_out = 0, wrong = 0;
  for (const fs::path& folder : folders) {
    const std::string name = folder.filename();
    const auto report = [&](int& count, const char* verdict, std::string_view why) {
      fmt::print("{} {}: {}\n", verdict, name, why);
      ++count;
    };
    if (const char* reason = reason_to_leave_out(name)) {
      report(left_out, "left out", reason);
      continue;
    }
    try {
      const std::string fault = run_test(folder);
      if (fault.empty()) ++passed;
      if (!fault.empty()) report(wrong, "WRONG", fault);
    } catch (const onnx::UnsupportedOps& error) {
      report(refused, "refused", "no op " + error.ops().front());
    } catch (const Error& error) {
      report(refused, "refused", error.what());
    }
  }
  fmt::print("of {}: {} pass, {} are refused, {} are left out, {} are wrong\n", folders.size(), passed,
             refused, left_out, wrong);
  return wrong == 0 && passed >= std::stoi(argv[2]) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
