#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "model.h"
#include "options.h"
#include "vocabulary.h"

namespace gpt2 {

// Continues a text, a token at a time, for up to `options.tokens` calls.
class Generator {
 public:
  // `prompt` has at least one token.
  Generator(const Model& model, Tokens prompt, const SamplingOptions& options, const Rng& rng)
      : model_(model),
        options_(options),
        rng_(rng),
        text_(std::move(prompt)),
        capacity_(std::min(window(model.config()), std::ssize(text_) + options.tokens)),
        cache_(model.make_cache(1, capacity_)),
        unseen_(std::min(capacity_, std::ssize(text_))) {}

  Token next() {
    if (cache_.front().length() == capacity_) {
      // Keys depend on their absolute positions, so the window cannot slide. It restarts with its newer half.
      cache_ = model_.make_cache(1, capacity_);
      unseen_ = (capacity_ + 1) / 2;
    }
    const Tensor ids = tape::from_span(std::span(text_).last(unseen_), {1, unseen_});
    text_.push_back(sample(model_.next_logits(ids, cache_)[0]));
    unseen_ = 1;
    return text_.back();
  }

 private:
  // At its very last positions, distilgpt2 ends the document even in the middle of a word.
  static std::int64_t window(const Config& config) { return config.positions - config.positions / 16; }

  Token sample(const Tensor& logits) {
    if (options_.temperature == 0) return tape::argmax(logits, 0).item<Token>();
    const tape::TopK best = tape::top_k(logits, std::min<std::int64_t>(options_.top_k, logits.size()));
    const Tensor choice =
        rng_.categorical(tape::cast(best.values, tape::DType::float64) / options_.temperature);
    return best.indices[choice.item<std::int64_t>()].item<Token>();
  }

  Model model_;
  SamplingOptions options_;
  Rng rng_;
  Tokens text_;
  std::int64_t capacity_;
  KvCache cache_;
  std::int64_t unseen_;  // how many of the last tokens the next call gives to the model
};

}  // namespace gpt2
