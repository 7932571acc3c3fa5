// A model as Hugging Face stores it: config.json, model.safetensors and the tokenizer's files.
#pragma once

#include <filesystem>

#include "model.h"
#include "vocabulary.h"

namespace gpt2 {

class ModelFolder {
 public:
  // Reads the config, and refuses one that Model does not implement.
  explicit ModelFolder(std::filesystem::path path);

  const Config& config() const { return config_; }
  // It starts and ends a document.
  Token end_of_text() const { return end_of_text_; }

  Model load(Rng& rng, const ModelOptions& options = {}) const;

  // Makes `destination`, and checks that save_as() can write there.
  void prepare_to_save(const std::filesystem::path& destination) const;
  // Writes this folder's config and tokenizer, with the weights of `model` and without its adapters.
  void save_as(const std::filesystem::path& destination, const Model& model) const;

 private:
  std::filesystem::path path_;
  Config config_;
  Token end_of_text_;
};

}  // namespace gpt2
