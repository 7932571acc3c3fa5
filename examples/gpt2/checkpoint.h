#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "model.h"
#include "options.h"
#include "vocabulary.h"

namespace gpt2 {

// What training changes in a model. With LoRA that is a small part of it.
struct TrainedPart : nn::Module {
  explicit TrainedPart(const Model& model) {
    int count = 0;
    for (const Variable& variable : model.trainable_variables())
      add_variable(std::to_string(count++), variable);
    add_layer("dropout", model.dropout());
  }
};

// The file of --checkpoint. It also notes all that decides a run, and refuses to resume another.
class Checkpoint {
 public:
  // `model` is not trained yet.
  Checkpoint(const Options& options, const Tokens& text, const Model& model,
             const tape::optim::Optimizer& optimizer, Rng& batches);

  // Gives the count of finished steps, which is 0 if there is no file yet.
  std::int64_t resume();
  void save(std::int64_t finished_steps) const;

 private:
  void check_origin() const;

  std::filesystem::path path_;
  TrainedPart trained_;
  tape::optim::Optimizer optimizer_;
  Rng& batches_;
  tape::NamedTensors origin_;
};

}  // namespace gpt2
