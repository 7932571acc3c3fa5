#include <algorithm>

#include "io/samples.h"

namespace {

nn::Sequential make_network(std::uint64_t seed, int hidden = 3) {
  Rng rng(seed);
  return nn::Sequential({{2}}, {nn::Dense(2, hidden, rng), nn::BatchNorm(hidden), nn::Dropout(0.25, rng),
                                nn::Dense(hidden, 1, rng)});
}

struct Run {
  explicit Run(std::uint64_t seed, int hidden = 3) : model(make_network(seed, hidden)) {}

  Values train(int steps) {
    const Tensor x = reshape(linspace(-1, 1, 16), {8, 2});
    const auto loss = [&] { return mean_squared_error(model(x, nn::Mode::training), sum(x, 1, true)); };
    Values losses;
    for (int step = 0; step < steps; ++step) losses.push_back(optimizer.minimize(loss).item<double>());
    return losses;
  }

  NamedTensors state() const {
    NamedTensors all;
    for (const auto& [name, tensor] : model.state()) all["model/" + name] = tensor;
    for (const auto& [name, tensor] : optimizer.state()) all["optimizer/" + name] = tensor;
    return all;
  }

  nn::Sequential model;
  optim::Optimizer optimizer = optim::Adam(model.trainable_variables());
};

const std::filesystem::path first_version = fixture("safetensors/checkpoint_version_1.safetensors");

// Loading gets a FileError with these words, and changes nothing.
Verdict refuses_checkpoint(Run& run, const std::string& bytes, std::vector<std::string> words) {
  const NamedTensors before = run.state();
  NamedTensors extras = {{"mine", tensor(1)}};
  const auto resume = [&](const std::filesystem::path& path) {
    load_checkpoint(path, run.model, run.optimizer, extras);
  };
  words.emplace_back("sample");
  CHECK(throws<FileError>([&] { load_bytes(resume, bytes); }, words));
  CHECK(same_entries(extras, {{"mine", tensor(1)}}));
  return same_entries(run.state(), before);
}

}  // namespace

TEST_CASE("a resumed run continues bit for bit") {
  const ScratchFolder folder;
  Run first(1);
  Run second(2);
  first.optimizer.set_learning_rate(0.05);
  first.train(3);
  save_checkpoint(folder / "run", first.model, first.optimizer);
  load_checkpoint(folder / "run", second.model, second.optimizer);
  CHECK(first.train(3) == second.train(3));
  CHECK(same_entries(second.state(), first.state()));
}

TEST_CASE("extras replace the caller's, or are ignored") {
  const ScratchFolder folder;
  Run run(1);
  const NamedTensors saved = {
      {"epoch", tensor<int>(4)}, {"model/dense/bias", zeros({0})}, {"", Rng(5).state()}};
  save_checkpoint(folder / "run", run.model, run.optimizer, saved);
  CHECK_NOTHROW(load_checkpoint(folder / "run", run.model, run.optimizer));
  NamedTensors extras = {{"stale", tensor(1)}};
  load_checkpoint(folder / "run", run.model, run.optimizer, extras);
  CHECK(same_entries(extras, saved));
  CHECK(throws<InvalidArgument>(
      [&] { save_checkpoint(folder / "run", run.model, run.optimizer, {{"x", Tensor()}}); },
      {"'extras/x' is undefined"}));
}

TEST_CASE("a checkpoint of version 1 loads whole") {
  Run run(2);
  NamedTensors extras;
  load_checkpoint(first_version, run.model, run.optimizer, extras);
  CHECK(same_entries(extras, {{"epoch", tensor<std::int64_t>(3)}}));
  NamedTensors stored = load(first_version);
  stored.erase("extras/epoch");
  CHECK(same_entries(run.state(), stored));
  CHECK(run.optimizer.learning_rate() == 0.05);
  // As the run that wrote it went on, so the entries also keep their meaning.
  CHECK(near(from_span(run.train(3), {3}), {0.558839, 0.897086, 0.514093}, 1e-4));
}

TEST_CASE("a checkpoint that does not fit lists the faults of the model and the optimizer") {
  Run wider(2, 4);
  wider.optimizer = optim::Sgd(wider.model.trainable_variables(), {.momentum = 0.9});
  CHECK(refuses_checkpoint(
      wider, read_file(first_version),
      {"'model/dense/kernel' is float32 [2, 3], not float32 [2, 4]", "'model/dense_1/kernel'",
       "'optimizer/0/velocity' is missing", "'optimizer/5/second_moment' is extra"}));
  Run same_model(2);
  same_model.optimizer = optim::Sgd(same_model.model.trainable_variables());
  CHECK(refuses_checkpoint(same_model, read_file(first_version), {"'optimizer/0/first_moment' is extra"}));
}

TEST_CASE("moments never go to another variable of the same shape") {
  Run run(2);
  Variables reordered = run.model.trainable_variables();
  std::swap(reordered[2], reordered[3]);
  run.optimizer = optim::Adam(reordered);
  CHECK(refuses_checkpoint(run, read_file(first_version),
                           {"'optimizer/2' is for 'batch_norm/gamma', not 'batch_norm/beta'"}));
}

TEST_CASE("an optimizer may have variables outside the model") {
  const ScratchFolder folder;
  Run run(1);
  run.optimizer = optim::Adam({Variable(tensor(1))});
  run.optimizer.apply({tensor(2)});
  const NamedTensors saved = run.state();
  save_checkpoint(folder / "run", run.model, run.optimizer);
  run.optimizer = optim::Adam({Variable(tensor(1))});
  load_checkpoint(folder / "run", run.model, run.optimizer);
  CHECK(same_entries(run.state(), saved));
}

TEST_CASE("newer, foreign and damaged checkpoints change nothing") {
  Run run(2);
  const std::string whole = read_file(first_version);
  CHECK(refuses_checkpoint(run, replaced(whole, R"(version":"1")", R"(version":"2")"),
                           {"version is 2", "newer"}));
  CHECK(refuses_checkpoint(run, replaced(whole, R"(version":"1")", R"(version":"x")"),
                           {"'x' is not a number"}));
  CHECK(refuses_checkpoint(run, read_file(fixture("safetensors/every_type.safetensors")),
                           {"not a checkpoint"}));
  CHECK(refuses_checkpoint(run, read_file(fixture("npz/stored.npz")), {"not a checkpoint"}));
  CHECK(refuses_checkpoint(run, whole.substr(0, whole.size() - 1), {"cut short"}));

  const std::string negative_steps = replaced(whole, encoded(3, 8), encoded(UINT64_MAX, 8));
  CHECK(refuses_checkpoint(run, negative_steps, {"damaged", "crc32"}));
  CHECK(refuses_checkpoint(run, replaced(negative_steps, "crc32", "other"), {"no count of steps"}));
}
