#pragma once

#include <fmt/format.h>
#include <tape/io.h>
#include <tape/nn.h>

#include "data.h"
#include "options.h"
#include "progress.h"

// How far training has come. With --checkpoint, it starts from the file if there is one, and saves there
// after each epoch.
class Run {
 public:
  Run(const Options& options, const Data& data, tape::nn::Model& model, tape::optim::Optimizer& optimizer,
      tape::Rng& rng)
      : options_(options), fingerprint_(data.fingerprint), model_(model), optimizer_(optimizer), rng_(rng) {
    if (options.checkpoint.empty()) return;
    // Saving at once shows a path that cannot be written before any time is spent.
    std::filesystem::exists(options.checkpoint) ? resume() : save();
  }

  void finish_epoch() {
    ++epoch;
    if (!options_.checkpoint.empty()) save();
  }

  // What a checkpoint holds beside the model and the optimizer.
  tape::NamedTensors extras() const {
    using namespace tape;
    return {{"cnn", tensor<bool>(options_.cnn)},
            {"epochs", tensor<int>(options_.epochs)},
            {"seed", tensor<std::int64_t>(options_.seed)},
            {"data", tensor<std::int64_t>(fingerprint_)},
            {"threads", tensor<int>(num_threads())},
            {"epoch", tensor<int>(epoch)},
            {"generator", rng_.state()},
            {"loss_totals", from_span(losses.totals, {LossCurve::columns})},
            {"loss_counts", from_span(losses.counts, {LossCurve::columns})}};
  }

  void restore(const tape::NamedTensors& saved) {
    epoch = saved.at("epoch").item<int>();
    rng_.load_state(saved.at("generator"));
    losses = {saved.at("loss_totals").to_vector<double>(), saved.at("loss_counts").to_vector<double>()};
  }

  int epoch = 0;  // the count that is finished
  LossCurve losses;

 private:
  void save() const { tape::save_checkpoint(options_.checkpoint, model_, optimizer_, extras()); }

  // The learning rate depends on --epochs, so a run cannot be lengthened afterwards.
  void check_settings() const {
    const tape::NamedTensors saved = tape::load(options_.checkpoint);
    for (const auto& entry : extras()) {
      if (!saved.contains("extras/" + entry.first)) refuse("another program");
    }
    const auto number = [&](const std::string& name) {
      return saved.at("extras/" + name).item<std::int64_t>();
    };
    const bool cnn = number("cnn") != 0;
    if (cnn != options_.cnn || number("epochs") != options_.epochs || number("seed") != options_.seed) {
      refuse(fmt::format("a run with --model {} --epochs {} --seed {}", cnn ? "cnn" : "mlp", number("epochs"),
                         number("seed")));
    }
    if (number("data") != fingerprint_) refuse("a run on other training data");
    if (number("threads") != tape::num_threads())
      fmt::print("the checkpoint was made with --threads {}, so rounding may differ\n", number("threads"));
  }

  void resume() {
    check_settings();
    tape::NamedTensors saved;
    tape::load_checkpoint(options_.checkpoint, model_, optimizer_, saved);
    restore(saved);
    fmt::print("resumed from {} after epoch {}\n", options_.checkpoint.string(), epoch);
  }

  [[noreturn]] void refuse(const std::string& origin) const {
    throw tape::FileError(fmt::format("{} is from {}; use its settings, or another file",
                                      options_.checkpoint.string(), origin));
  }

  const Options& options_;
  std::int64_t fingerprint_;
  tape::nn::Model& model_;
  tape::optim::Optimizer& optimizer_;
  tape::Rng& rng_;
};
