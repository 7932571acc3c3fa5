#pragma once

#include <stdexcept>

#include "model.h"
#include "options.h"
#include "vocabulary.h"

namespace gpt2 {

// Ctrl-C stopped the run, and its checkpoint is saved.
struct Interrupted : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Takes steps of AdamW on random passages of `text`, which is longer than a passage.
void train(Model& model, const Tokens& text, const Options& options, Rng& rng);

}  // namespace gpt2
