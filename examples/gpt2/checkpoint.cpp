#include "checkpoint.h"

#include <fmt/format.h>
#include <tape/io.h>
#include <zlib.h>

#include <span>

namespace gpt2 {
namespace {

uLong add_to_crc(uLong crc, const auto& values) {
  const auto bytes = std::as_bytes(std::span(values.data(), values.size()));
  return crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

uLong crc_of_weights(const Model& model) {
  uLong crc = 0;
  for (const Variable& variable : model.variables())
    crc = add_to_crc(crc, variable.value().elements<float>());
  return crc;
}

// The learning rate depends on --steps, so a run cannot be lengthened afterwards.
std::string settings_of(const Options& options, const Config& config) {
  const TrainingOptions& training = options.training;
  return fmt::format(
      "{} --steps {} --batch {} --context {} --learning-rate {} --dropout {} --precision {} --seed {}",
      training.lora_rank > 0 ? fmt::format("--lora {}", training.lora_rank) : "no --lora and", training.steps,
      training.batch, training.context_for(config.positions), training.peak_rate(), training.dropout,
      options.bfloat16 ? "bfloat16" : "float32", options.seed);
}

}  // namespace

Checkpoint::Checkpoint(const Options& options, const Tokens& text, const Model& model,
                       const tape::optim::Optimizer& optimizer, Rng& batches)
    : path_(options.training.checkpoint), trained_(model), optimizer_(optimizer), batches_(batches) {
  const std::string settings = settings_of(options, model.config());
  origin_ = {{"settings", tape::from_span(std::vector<std::uint8_t>(settings.begin(), settings.end()),
                                          {settings.size()})},
             {"text", tape::tensor<std::int64_t>(add_to_crc(0, text))},
             {"weights", tape::tensor<std::int64_t>(crc_of_weights(model))},
             {"threads", tape::tensor<int>(tape::num_threads())}};
}

std::int64_t Checkpoint::resume() {
  if (!std::filesystem::exists(path_)) return 0;
  check_origin();
  tape::NamedTensors extras;
  tape::load_checkpoint(path_, trained_, optimizer_, extras);
  batches_.load_state(extras.at("batches"));
  const auto step = extras.at("step").item<std::int64_t>();
  fmt::print("resumed from {} after step {}\n", path_.string(), step);
  return step;
}

void Checkpoint::save(std::int64_t finished_steps) const {
  tape::NamedTensors extras = origin_;
  extras["step"] = tape::tensor<std::int64_t>(finished_steps);
  extras["batches"] = batches_.state();
  tape::save_checkpoint(path_, trained_, optimizer_, extras);
}

void Checkpoint::check_origin() const {
  const auto refuse = [&](const std::string& origin) {
    throw tape::FileError(
        fmt::format("{} is from {}; repeat that run, or give another file", path_.string(), origin));
  };
  const tape::NamedTensors file = tape::load(path_);
  const auto saved = [&](const std::string& name) {
    if (!file.contains("extras/" + name)) refuse("another program");
    return file.at("extras/" + name);
  };
  const auto differs = [&](const std::string& name) {
    return saved(name).to_vector<std::int64_t>() != origin_.at(name).to_vector<std::int64_t>();
  };
  if (differs("settings")) {
    const auto settings = saved("settings").to_vector<std::uint8_t>();
    refuse("a run with " + std::string(settings.begin(), settings.end()));
  }
  if (differs("weights")) refuse("a run that started from another model");
  if (differs("text")) refuse("a run on another text");
  if (differs("threads"))
    fmt::print("the checkpoint was made with --threads {}, so rounding may differ\n",
               saved("threads").item<int>());
}

}  // namespace gpt2
