// How an export reaches the disk.
#include <sys/resource.h>

#include <csignal>
#include <set>

#include "onnx/export_checks.h"
#include "tape/onnx/export/limits.h"

namespace {

class ModelLimit {
 public:
  explicit ModelLimit(std::uint64_t bytes)
      : previous_(std::exchange(detail::exporter::most_model_bytes, bytes)) {}
  ModelLimit(const ModelLimit&) = delete;
  ModelLimit& operator=(const ModelLimit&) = delete;
  ~ModelLimit() { detail::exporter::most_model_bytes = previous_; }

 private:
  std::uint64_t previous_;
};

using FileNames = std::set<std::string>;

struct ExportedLayer {
  FileNames files() const {
    FileNames names;
    for (const auto& entry : std::filesystem::directory_iterator(folder.path()))
      names.insert(entry.path().filename());
    return names;
  }
  void save_anew() {
    w.assign(rng.normal(w.shape()));
    onnx::save(folder / "m.onnx", f, {x});
    saved = f({x})[0];
  }
  Verdict holds(const std::string& name, const Tensor& expected) const {
    return same(onnx::load(folder / name)({x})[0], expected, 1e-4);
  }

  ScratchFolder folder;
  Rng rng{1};
  Variable w{zeros({64, 64})};
  Tensor x = rng.normal({2, 64}), captured = rng.normal({64, 32}), saved;
  MultiFunction f = of_one([this](const Tensor& in) { return matmul(matmul(in, w), captured); });
};

}  // namespace

TEST_CASE_METHOD(ExportedLayer, "a large model has its tensors in a file beside it", "[onnx][export]") {
  {
    const ModelLimit limit(2000);
    save_anew();
    CHECK(files() == FileNames{"m.onnx", "m.onnx.1.data"});
    CHECK(std::filesystem::file_size(folder / "m.onnx") < 2000);
    CHECK(holds("m.onnx", saved));
    save_anew();
    CHECK(files() == FileNames{"m.onnx", "m.onnx.2.data"});
    CHECK(holds("m.onnx", saved));
    check_export({"external data", 1e-4}, f, normal_batches({64}));
  }
  save_anew();
  CHECK(files() == FileNames{"m.onnx"});
  CHECK(holds("m.onnx", saved));
}

TEST_CASE_METHOD(ExportedLayer, "a model that was renamed keeps its data", "[onnx][export]") {
  const ModelLimit limit(2000);
  save_anew();
  const Tensor best = saved;
  std::filesystem::rename(folder / "m.onnx", folder / "best.onnx");
  for (int i = 0; i < 3; ++i) save_anew();
  CHECK(holds("best.onnx", best));
  CHECK(holds("m.onnx", saved));
  CHECK(files().size() == 4);
}

TEST_CASE("saving over another exporter's model leaves its data file") {
  const ScratchFolder folder;
  for (const std::string name : {"residual_dynamo.onnx", "residual_dynamo.onnx.data"})
    std::filesystem::copy_file(source_path("tests/onnx/fixtures/" + name), folder / name);
  const std::filesystem::path path = folder / "residual_dynamo.onnx";
  std::filesystem::copy_file(path, folder / "backup.onnx");
  onnx::save(path, onnx::load(path));
  CHECK_NOTHROW(onnx::load(folder / "backup.onnx"));
}

TEST_CASE_METHOD(ExportedLayer, "a save that fails leaves the old model whole", "[onnx][export]") {
  const ModelLimit limit(GENERATE(2000, 1'000'000));
  save_anew();
  const FileNames before = files();
  rlimit usual{};
  REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
  const rlimit cramped{10'000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  REQUIRE(setrlimit(RLIMIT_FSIZE, &cramped) == 0);
  const Verdict refused = throws<FileError>([&] { save_anew(); }, {"cannot save", "m.onnx"});
  REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);
  static_cast<void>(std::signal(SIGXFSZ, handler));
  CHECK(refused);
  CHECK(files() == before);
  CHECK(holds("m.onnx", saved));
}

TEST_CASE("saving copies no weight, and gives the same bytes each time", "[onnx][export]") {
  const ScratchFolder folder;
  const Variable w(Rng(1).normal({512, 1024}));
  const MultiFunction f = of_one([&](const Tensor& x) { return matmul(x, transpose(w)); });
  const Tensors x = {ones({1, 1024})};
  CHECK(extra_bytes([&] { onnx::save(folder / "a.onnx", f, x); }) < 200'000);
  onnx::save(folder / "b.onnx", f, x);
  CHECK((read_file(folder / "a.onnx") == read_file(folder / "b.onnx")));
}
