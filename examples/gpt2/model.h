// GPT-2. With dots for the slashes, the names in its state() are those of Hugging Face's files.
#pragma once

#include <tape/nn.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "kv_cache.h"

namespace gpt2 {

using tape::Rng;
using tape::Tensor;
using tape::Variable;
namespace nn = tape::nn;

// The architecture. The defaults are distilgpt2's.
struct Config {
  std::int64_t vocabulary = 50257;
  std::int64_t positions = 1024;
  std::int64_t width = 768;
  std::int64_t layers = 6;
  std::int64_t heads = 12;
  std::int64_t inner_width = 4 * width;
  double epsilon = 1e-5;
};

struct ModelOptions {
  tape::DType dtype = tape::DType::float32;
  std::int64_t lora_rank = 0;  // above 0, only the adapters are trainable
  double lora_scale = 2;       // the paper's alpha over the rank
  double dropout = 0;          // of the embeddings and of each residual branch, in training mode

  bool trains_all() const { return lora_rank == 0; }
};

inline Tensor random_weights(const tape::Shape& shape, Rng& rng, const ModelOptions& options) {
  return 0.02 * rng.normal(shape, options.dtype);
}

struct Table : nn::Module {
  Variable weight;

  Table(std::int64_t rows, std::int64_t width, Rng& rng, const ModelOptions& options)
      : weight(add_variable("weight", random_weights({rows, width}, rng, options), options.trains_all())) {}

  Tensor operator()(const Tensor& ids) const { return tape::gather(weight, ids); }
};

struct Norm : nn::Module {
  Variable weight, bias;
  double epsilon;

  Norm(const Config& config, const ModelOptions& options)
      : weight(add_variable("weight", tape::ones({config.width}, options.dtype), options.trains_all())),
        bias(add_variable("bias", tape::zeros({config.width}, options.dtype), options.trains_all())),
        epsilon(config.epsilon) {}

  Tensor operator()(const Tensor& x) const { return tape::layer_norm(x, weight, bias, epsilon); }
};

// LoRA: a change of low rank to a weight. It starts at zero.
struct Adapter : nn::Module {
  Variable down, up;
  double scale;

  Adapter(std::int64_t in, std::int64_t out, Rng& rng, const ModelOptions& options)
      : down(
            add_variable("down", rng.uniform({in, options.lora_rank}, -1, 1, options.dtype) / std::sqrt(in))),
        up(add_variable("up", tape::zeros({options.lora_rank, out}, options.dtype))),
        scale(options.lora_scale) {}

  Tensor operator()(const Tensor& x) const { return tape::matmul(scale * tape::matmul(x, down), up); }
  Tensor change() const { return tape::matmul(scale * down, up); }
};

struct Projection : nn::Module {
  Variable weight, bias;
  std::optional<Adapter> adapter;

  Projection(std::int64_t in, std::int64_t out, Rng& rng, const ModelOptions& options)
      : weight(add_variable("weight", random_weights({in, out}, rng, options), options.trains_all())),
        bias(add_variable("bias", tape::zeros({out}, options.dtype), options.trains_all())) {
    if (options.lora_rank > 0) adapter = add_layer("lora", Adapter(in, out, rng, options));
  }

  Tensor operator()(const Tensor& x) const {
    Tensor y = tape::linear(x, weight, bias);
    if (adapter) y += (*adapter)(x);
    return y;
  }

  void merge_adapter() {
    if (!adapter) return;
    weight.assign_add(adapter->change());
    adapter->up.assign(0);
  }
};

struct SelfAttention : nn::Module {
  Projection input, output;
  std::int64_t heads;

  SelfAttention(const Config& config, Rng& rng, const ModelOptions& options)
      : input(add_layer("c_attn", Projection(config.width, 3 * config.width, rng, options))),
        output(add_layer("c_proj", Projection(config.width, config.width, rng, options))),
        heads(config.heads) {}

  Tensor operator()(const Tensor& x, LayerCache* cache) const {
    // The queries, keys and values, each as [batch, heads, positions, features].
    const tape::Tensors parts = tape::unstack(
        tape::transpose(tape::reshape(input(x), {x.dim(0), x.dim(1), 3, heads, -1}), {2, 0, 3, 1, 4}));
    const Tensor mixed = cache != nullptr ? cache->attend(parts[0], parts[1], parts[2])
                                          : tape::attention(parts[0], parts[1], parts[2], {.causal = true});
    return output(tape::reshape(tape::transpose(mixed, {0, 2, 1, 3}), x.shape()));
  }
};

struct FeedForward : nn::Module {
  Projection input, output;

  FeedForward(const Config& config, Rng& rng, const ModelOptions& options)
      : input(add_layer("c_fc", Projection(config.width, config.inner_width, rng, options))),
        output(add_layer("c_proj", Projection(config.inner_width, config.width, rng, options))) {}

  Tensor operator()(const Tensor& x) const { return output(tape::gelu_tanh(input(x))); }
};

struct Block : nn::Module {
  Norm attention_norm;
  SelfAttention attention;
  Norm feed_forward_norm;
  FeedForward feed_forward;
  nn::Dropout dropout;

  Block(const Config& config, Rng& rng, const ModelOptions& options, const nn::Dropout& shared_dropout)
      : attention_norm(add_layer("ln_1", Norm(config, options))),
        attention(add_layer("attn", SelfAttention(config, rng, options))),
        feed_forward_norm(add_layer("ln_2", Norm(config, options))),
        feed_forward(add_layer("mlp", FeedForward(config, rng, options))),
        dropout(add_layer("dropout", shared_dropout)) {}

  Tensor operator()(Tensor x, nn::Mode mode, LayerCache* cache) const {
    x += dropout(attention(attention_norm(x), cache), mode);
    x += dropout(feed_forward(feed_forward_norm(x)), mode);
    return x;
  }
};

// Token ids are [batch, positions]. The weights start random.
class Model : public nn::Module {
 public:
  Model(const Config& config, Rng& rng, const ModelOptions& options = {})
      : config_(config),
        dropout_(add_layer("dropout", nn::Dropout(options.dropout, rng))),
        tokens_(add_layer("wte", Table(config.vocabulary, config.width, rng, options))),
        positions_(add_layer("wpe", Table(config.positions, config.width, rng, options))),
        final_norm_(add_layer("ln_f", Norm(config, options))) {
    for (std::int64_t layer = 0; layer < config.layers; ++layer)
      blocks_.push_back(add_layer("h." + std::to_string(layer), Block(config, rng, options, dropout_)));
  }

  const Config& config() const { return config_; }
  const nn::Dropout& dropout() const { return dropout_; }

  // The logits of the token after each position: [batch, positions, vocabulary].
  Tensor operator()(const Tensor& ids, nn::Mode mode = nn::Mode::inference) const {
    return logits(features(ids, mode, nullptr));
  }

  // The mean cross entropy, where `targets` holds the token after each of `ids`.
  Tensor loss(const Tensor& ids, const Tensor& targets, nn::Mode mode = nn::Mode::training) const {
    return tape::mean(tape::softmax_cross_entropy((*this)(ids, mode), targets));
  }

  // An empty cache, for up to `capacity` positions.
  KvCache make_cache(std::int64_t batch, std::int64_t capacity) const {
    const tape::Shape shape{batch, config_.heads, capacity, config_.width / config_.heads};
    KvCache cache;
    while (cache.size() < blocks_.size()) cache.emplace_back(shape, tokens_.weight.dtype());
    return cache;
  }

  // Appends `ids` to what the cache has seen, and gives the logits of the next token: [batch, vocabulary].
  Tensor next_logits(const Tensor& ids, KvCache& cache) const {
    if (cache.at(0).length() + ids.dim(1) > cache.at(0).capacity())
      throw std::length_error("the KV cache has no room for " + std::to_string(ids.dim(1)) + " more tokens");
    return logits(features(ids, nn::Mode::inference, &cache)(tape::indexing::Range(), -1));
  }

  // Moves what the adapters have learned into the weights. The model's function stays the same.
  void merge_adapters() {
    for (Block& block : blocks_) {
      for (Projection* projection : {&block.attention.input, &block.attention.output,
                                     &block.feed_forward.input, &block.feed_forward.output})
        projection->merge_adapter();
    }
  }

 private:
  Tensor features(const Tensor& ids, nn::Mode mode, KvCache* cache) const {
    const std::int64_t start = cache != nullptr ? cache->at(0).length() : 0;
    Tensor x = dropout_(tokens_(ids) + positions_(tape::arange(start, start + ids.dim(1))), mode);
    for (std::size_t i = 0; i < blocks_.size(); ++i)
      x = blocks_[i](std::move(x), mode, cache != nullptr ? &cache->at(i) : nullptr);
    return x;
  }

  // The output's weights are the token embeddings.
  Tensor logits(const Tensor& x) const {
    return tape::matmul(final_norm_(x), tape::transpose(tokens_.weight));
  }

  Config config_;
  nn::Dropout dropout_;
  Table tokens_, positions_;
  Norm final_norm_;
  std::vector<Block> blocks_;
};

}  // namespace gpt2
