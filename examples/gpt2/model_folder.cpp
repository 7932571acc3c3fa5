#include "model_folder.h"

#include <tape/io.h>

#include <algorithm>
#include <sstream>

#include "json_file.h"

namespace gpt2 {
namespace {

constexpr const char* weights_file = "model.safetensors";
constexpr std::string_view body_prefix = "transformer.";

std::int64_t whole_setting(const JsonFile& file, const std::string& name, std::int64_t fallback,
                           std::int64_t least = 1) {
  const Json& value = file[name];
  if (value.is_null()) return fallback;
  if (!value.is_number_integer() || value < least || value > INT32_MAX)
    file.refuse(fmt::format("its {} is {:.80}, not a whole number from {} up", name, value.dump(), least));
  return value.get<std::int64_t>();
}

// What is absent has the default of transformers' GPT2Config.
Config read_config(const JsonFile& file) {
  file.require("model_type", {"gpt2"});
  file.require("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast", nullptr});
  file.require("tie_word_embeddings", {true, nullptr});
  file.require("scale_attn_weights", {true, nullptr});
  file.require("scale_attn_by_inverse_layer_idx", {false, nullptr});
  file.require("add_cross_attention", {false, nullptr});
  file.require("pruned_heads", {Json::object(), nullptr});

  Config config{.vocabulary = whole_setting(file, "vocab_size", 50257),
                .positions = whole_setting(file, "n_positions", 1024),
                .width = whole_setting(file, "n_embd", 768),
                .layers = whole_setting(file, "n_layer", 12),
                .heads = whole_setting(file, "n_head", 12)};
  config.inner_width = whole_setting(file, "n_inner", 4 * config.width);
  if (config.width % config.heads != 0) file.refuse("its n_head does not divide its n_embd");
  if (const Json& epsilon = file["layer_norm_epsilon"]; !epsilon.is_null()) {
    if (!epsilon.is_number() || epsilon < 0) file.refuse("its layer_norm_epsilon is not a number from 0 up");
    config.epsilon = epsilon.get<double>();
  }
  return config;
}

// Empty for the entries of Model::state() that a folder does not hold.
std::string stored_name(std::string name) {
  if (name.starts_with("dropout/") || name.find("/lora/") != std::string::npos) return {};
  std::ranges::replace(name, '/', '.');
  return name;
}

// The weights, by their names without the prefix.
tape::NamedTensors read_weights(const std::filesystem::path& path) {
  tape::NamedTensors weights;
  for (const auto& [name, value] : tape::load(path)) {
    // Older files hold each layer's causal mask.
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) continue;
    weights[name.substr(name.starts_with(body_prefix) ? body_prefix.size() : 0)] = value;
  }
  // A file may hold the tied weights under either name, or under both.
  if (const auto head = weights.extract("lm_head.weight")) {
    const Tensor& tokens = weights.try_emplace("wte.weight", head.mapped()).first->second;
    if (tokens.shape() != head.mapped().shape() || tape::any(tokens != head.mapped()).item<bool>())
      refuse_file(path,
                  "its lm_head.weight differs from its wte.weight, and only tied weights are supported");
  }
  return weights;
}

// GPT-2's logits lie far below 0, where bfloat16's steps are coarse. Moving the tokens' mean embedding to the
// positions takes their common part away, and changes neither the blocks' input nor any probability.
void centre_logits(Tensor& tokens, Tensor& positions) {
  const Tensor mean = tape::mean(tokens, 0);
  tokens -= mean;
  positions += mean;
}

}  // namespace

ModelFolder::ModelFolder(std::filesystem::path path) : path_(std::move(path)) {
  const JsonFile file(path_ / "config.json");
  config_ = read_config(file);
  end_of_text_ = static_cast<Token>(whole_setting(file, "eos_token_id", 50256, 0));
}

Model ModelFolder::load(Rng& rng, const ModelOptions& options) const {
  const std::filesystem::path path = path_ / weights_file;
  tape::NamedTensors weights = read_weights(path);
  Model model(config_, rng, options);
  tape::NamedTensors state = model.state();
  for (auto& [name, value] : state) {
    const std::string stored = stored_name(name);
    if (stored.empty()) continue;
    const auto found = weights.extract(stored);
    if (!found) refuse_file(path, fmt::format("it lacks {}, which config.json calls for", stored));
    if (found.mapped().shape() != value.shape()) {
      std::ostringstream cause;
      cause << "its " << stored << " is " << found.mapped().shape() << ", and config.json calls for "
            << value.shape();
      refuse_file(path, cause.str());
    }
    value = tape::cast(found.mapped(), tape::DType::float32);
  }
  if (!weights.empty())
    refuse_file(path, fmt::format("it has {}, which config.json does not call for", weights.begin()->first));
  if (options.dtype != tape::DType::float32) {
    centre_logits(state.at("wte/weight"), state.at("wpe/weight"));
    for (auto& [name, value] : state) {
      if (!stored_name(name).empty()) value = tape::cast(value, options.dtype);
    }
  }
  model.load_state(state);
  return model;
}

void ModelFolder::prepare_to_save(const std::filesystem::path& destination) const {
  std::error_code error;
  std::filesystem::create_directories(destination, error);
  if (error) refuse_file(destination, error.message());
  if (std::filesystem::equivalent(destination, path_))
    refuse_file(destination, "it holds the model that training starts from; give another --output");
  check_writable(destination / weights_file);
}

void ModelFolder::save_as(const std::filesystem::path& destination, const Model& model) const {
  tape::NamedTensors weights;
  for (const auto& [name, value] : model.state()) {
    if (const std::string stored = stored_name(name); !stored.empty())
      weights[std::string(body_prefix) + stored] = tape::cast(value, tape::DType::float32);
  }
  tape::save(destination / weights_file, weights);

  // transformers would round the weights to the dtype that the config names.
  Json config = JsonFile(path_ / "config.json").root();
  for (const char* name : {"dtype", "torch_dtype"}) {
    if (config.contains(name)) config[name] = "float32";
  }
  write_bytes(destination / "config.json", config.dump(2) + '\n');

  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt",
                           "added_tokens.json", "special_tokens_map.json", "generation_config.json"}) {
    if (std::filesystem::exists(path_ / name)) {
      write_bytes(destination / name, read_bytes(path_ / name));
    } else {
      // One that an earlier model left there would be read as this one's.
      std::filesystem::remove(destination / name);
    }
  }
}

}  // namespace gpt2
