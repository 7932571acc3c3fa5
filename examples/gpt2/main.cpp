// Fine-tunes GPT-2 and generates text. Run it with --help for the options.
#include <fmt/format.h>

#include <csignal>
#include <cstdio>

#include "files.h"
#include "generation.h"
#include "model_folder.h"
#include "options.h"
#include "tokenizer.h"
#include "training.h"

using namespace gpt2;

namespace {

// A tokenizer may have gained tokens that the model has no rows for.
Tokens known_to_model(Tokens tokens, const Tokenizer& tokenizer, const Config& config) {
  for (const Token token : tokens) {
    if (token >= config.vocabulary) {
      throw std::invalid_argument(
          fmt::format("the token '{}' has the id {}, but the model's vocab_size is {}",
                      tokenizer.bytes_of(token), token, config.vocabulary));
    }
  }
  return tokens;
}

Tokens read_training_text(const TrainingOptions& options, const Tokenizer& tokenizer, const Config& config) {
  const std::int64_t context = options.context_for(config.positions);
  if (context > config.positions) {
    throw std::invalid_argument(
        fmt::format("--context is {}, but the model has only {} positions", context, config.positions));
  }
  const std::string text = read_text(options.text);
  if (text.find_first_not_of(" \t\n") == std::string::npos) refuse_file(options.text, "it is empty");
  Tokens tokens = known_to_model(tokenizer.encode(text), tokenizer, config);
  if (std::ssize(tokens) <= context) {
    refuse_file(options.text, fmt::format("it is too short: --context {} needs {} tokens, and it has {}",
                                          context, context + 1, tokens.size()));
  }
  return tokens;
}

void fine_tune(const ModelFolder& folder, const Tokens& text, const Options& options) {
  const TrainingOptions& training = options.training;
  Rng rng(options.seed);
  Model model = folder.load(rng, {.lora_rank = training.lora_rank, .dropout = training.dropout});
  folder.prepare_to_save(training.output);
  if (!training.checkpoint.empty()) check_writable(training.checkpoint);

  train(model, text, options, rng);
  model.merge_adapters();
  folder.save_as(training.output, model);
  fmt::print("saved the model in {}\n", training.output.string());
}

void continue_prompt(const ModelFolder& folder, const Tokenizer& tokenizer, const Tokens& prompt,
                     const Options& options) {
  Rng rng(options.seed);
  const Model model =
      folder.load(rng, {.dtype = options.bfloat16 ? tape::DType::bfloat16 : tape::DType::float32});
  Generator generator(model, prompt, options.sampling, rng);
  fmt::print("{}", options.prompt);
  for (int count = 0; count < options.sampling.tokens; ++count) {
    std::fflush(stdout);
    const Token token = generator.next();
    if (token == folder.end_of_text()) break;
    fmt::print("{}", tokenizer.bytes_of(token));
  }
  fmt::print("\n");
}

void run(const Options& options) {
  const ModelFolder folder(options.model);
  const Tokenizer tokenizer(read_vocabulary(options.model));
  const Tokens prompt =
      known_to_model(options.prompt.empty() ? Tokens{folder.end_of_text()} : tokenizer.encode(options.prompt),
                     tokenizer, folder.config());
  const Tokens text =
      options.trains() ? read_training_text(options.training, tokenizer, folder.config()) : Tokens();
  if (options.check) return;

  if (options.trains()) fine_tune(folder, text, options);
  if (options.sampling.tokens > 0)
    continue_prompt(options.trains() ? ModelFolder(options.training.output) : folder, tokenizer, prompt,
                    options);
}

}  // namespace

int main(int argc, char** argv) try {
  const Options options = parse_options({argv + 1, argv + argc});
  if (options.help) {
    fmt::print("{}", help_text);
    return 0;
  }
  if (options.threads > 0) tape::set_num_threads(options.threads);
  run(options);
} catch (const Interrupted& stop) {
  std::fprintf(stderr, "\n%s\n", stop.what());
  return 128 + SIGINT;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
