#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpt2 {

inline constexpr std::string_view help_text = R"(usage: gpt2 [OPTION]...
Fine-tunes GPT-2 on a text, if one is given, and then continues a prompt.

  --model DIR        config.json, model.safetensors and the tokenizer (scripts/gpt2 fetches distilgpt2)
  --precision TYPE   float32 (the default), or bfloat16: mixed precision to train, 16-bit weights to generate
  --threads N        default: the CPUs that the process may use, or TAPE_NUM_THREADS
  --seed N           for the batches, dropout, the adapters and sampling (default 1)
  --check            checks the options, the config, the tokenizer and the text, and stops
  --help             prints this

Training:
  --text FILE        UTF-8 text to train on
  --output DIR       where the trained model goes (default gpt2-tuned)
  --lora RANK        trains adapters of this rank, and merges them at the end (default: trains every weight)
  --steps N          default 200
  --batch N          passages in a step (default 4)
  --context N        tokens in a passage (default 128, or the model's limit if that is less)
  --learning-rate X  the peak rate (default 5e-5, or 5e-4 with --lora)
  --dropout X        of the embeddings and the residual branches (default 0.1)
  --checkpoint FILE  saves there, also on Ctrl-C, and resumes from there if the file exists
  --save-every N     steps between checkpoints, and in a line of progress (default 25)

Generating:
  --prompt TEXT      default: the start of a document
  --tokens N         the most to generate (default 60)
  --temperature X    0 takes the likeliest token (default 0.8)
  --top-k N          draws from this many of the likeliest tokens (default 40)
)";

struct TrainingOptions {
  std::filesystem::path text;
  std::filesystem::path output = "gpt2-tuned";
  std::filesystem::path checkpoint;
  int lora_rank = 0;
  int steps = 200;
  int batch = 4;
  int save_every = 25;
  std::optional<int> context;
  std::optional<double> learning_rate;
  double dropout = 0.1;

  std::int64_t context_for(std::int64_t positions) const {
    return context ? *context : std::min<std::int64_t>(128, positions);
  }
  double peak_rate() const { return learning_rate.value_or(lora_rank > 0 ? 5e-4 : 5e-5); }
};

struct SamplingOptions {
  int tokens = 60;
  int top_k = 40;
  double temperature = 0.8;
};

struct Options {
  bool help = false;
  bool check = false;
  bool bfloat16 = false;
  int threads = 0;  // 0 keeps the library's default
  std::int64_t seed = 1;
  std::filesystem::path model;
  std::string prompt;
  TrainingOptions training;
  SamplingOptions sampling;

  bool trains() const { return !training.text.empty(); }
};

Options parse_options(const std::vector<std::string_view>& arguments);

}  // namespace gpt2
