// Shows the GPT-2 example's token ids, logits and gradients to the scripts beside it.
#include <tape/io.h>

#include <iostream>
#include <string>
#include <vector>

#include "../../examples/gpt2/checkpoint.h"
#include "../../examples/gpt2/json_file.h"
#include "../../examples/gpt2/model_folder.h"
#include "../../examples/gpt2/tokenizer.h"

using namespace tape;

namespace {

constexpr const char* usage = R"(Reads JSON from the standard input.
  gpt2_probe encode MODEL                            prints the ids of each of a list of texts
  gpt2_probe evaluate MODEL OUTPUT                   saves the logits and gradients for rows of ids
  gpt2_probe evaluate MODEL OUTPUT CHECKPOINT RANK   the same, with a checkpoint's weights (rank 0) or adapters)";

void encode(const std::string& folder) {
  const gpt2::Tokenizer tokenizer(gpt2::read_vocabulary(folder));
  gpt2::Json ids = gpt2::Json::array();
  for (const gpt2::Json& text : gpt2::Json::parse(std::cin))
    ids.push_back(tokenizer.encode(text.get<std::string>()));
  std::cout << ids << '\n';
}

Tensor read_ids() {
  Tensors rows;
  for (const gpt2::Json& row : gpt2::Json::parse(std::cin))
    rows.push_back(from_span(row.get<gpt2::Tokens>(), {row.size()}));
  return stack(rows);
}

void load_trained_part(const gpt2::Model& model, const std::string& checkpoint) {
  const NamedTensors file = load(checkpoint);
  gpt2::TrainedPart trained(model);
  NamedTensors state = trained.state();
  for (auto& [name, value] : state) value = file.at("model/" + name);
  trained.load_state(state);
}

// Feeds the cache 1, 2, 3, 1, 2, 3... tokens at a time, and gives the logits after each piece.
NamedTensors cached_logits(const gpt2::Model& model, const Tensor& ids) {
  gpt2::KvCache cache = model.make_cache(ids.dim(0), ids.dim(1));
  Tensors logits;
  std::vector<std::int64_t> positions;
  for (std::int64_t start = 0; start < ids.dim(1); start = positions.back() + 1) {
    const std::int64_t stop = std::min(start + 1 + std::ssize(positions) % 3, ids.dim(1));
    logits.push_back(model.next_logits(slice(ids, 1, start, stop), cache));
    positions.push_back(stop - 1);
  }
  return {{"cached_logits", stack(logits, 1)},
          {"cached_positions", from_span(positions, {positions.size()})}};
}

// The memory that one more token takes, beside a cache of 4,096 positions.
Tensor bytes_for_a_token(const gpt2::Model& model) {
  gpt2::KvCache cache = model.make_cache(1, 4096);
  const Tensor id = tensor<int>({{0}});
  model.next_logits(id, cache);
  reset_peak_memory();
  const std::size_t before = memory_stats().live_bytes;
  model.next_logits(id, cache);
  return tensor<std::int64_t>(memory_stats().peak_bytes - before);
}

NamedTensors evaluate(const gpt2::Model& model, const Tensor& ids) {
  NamedTensors results = cached_logits(model, ids);
  results["logits"] = model(ids);
  results["bytes_for_a_token"] = bytes_for_a_token(model);

  Variables variables = model.trainable_variables();
  GradientTape recording;
  const Tensor loss = model.loss(slice(ids, 1, 0, -1), slice(ids, 1, 1, ids.dim(1)), nn::Mode::inference);
  const Tensors gradients = recording.gradient(loss, variables);
  results["loss"] = loss;
  // With the gradients in place of the weights, state() names them.
  for (std::size_t i = 0; i < variables.size(); ++i) variables[i].assign(gradients[i]);
  for (const auto& [name, value] : model.state()) results["gradients/" + name] = value;
  return results;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool has_checkpoint = arguments.size() == 5;
  if (arguments.size() == 2 && arguments[0] == "encode") {
    encode(arguments[1]);
  } else if ((arguments.size() == 3 || has_checkpoint) && arguments[0] == "evaluate") {
    Rng rng(1);
    const gpt2::Model model = gpt2::ModelFolder(arguments[1])
                                  .load(rng, {.lora_rank = has_checkpoint ? std::stoi(arguments[4]) : 0});
    if (has_checkpoint) load_trained_part(model, arguments[3]);
    save(arguments[2], evaluate(model, read_ids()));
  } else {
    throw std::invalid_argument(usage);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
