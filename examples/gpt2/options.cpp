#include "options.h"

#include <cmath>

#include "../common/arguments.h"
#include "pattern.h"

namespace gpt2 {
namespace {

double parse_real(std::string_view flag, std::string_view text, double limit = INFINITY) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= 0 && value < limit) return value;
  throw std::invalid_argument(fmt::format("{} takes a number from 0 {}, not '{}'", flag,
                                          std::isinf(limit) ? "up" : fmt::format("to below {}", limit),
                                          text));
}

// False for a flag that is not one of these.
bool parse_training_option(std::string_view flag, const auto& value, TrainingOptions& options) {
  if (flag == "--text") {
    options.text = value();
  } else if (flag == "--output") {
    options.output = value();
  } else if (flag == "--checkpoint") {
    options.checkpoint = value();
  } else if (flag == "--lora") {
    options.lora_rank = parse_number(flag, value(), 1);
  } else if (flag == "--steps") {
    options.steps = parse_number(flag, value(), 1);
  } else if (flag == "--batch") {
    options.batch = parse_number(flag, value(), 1);
  } else if (flag == "--context") {
    options.context = parse_number(flag, value(), 1);
  } else if (flag == "--save-every") {
    options.save_every = parse_number(flag, value(), 1);
  } else if (flag == "--learning-rate") {
    options.learning_rate = parse_real(flag, value());
  } else if (flag == "--dropout") {
    options.dropout = parse_real(flag, value(), 1);
  } else {
    return false;
  }
  return true;
}

}  // namespace

Options parse_options(const std::vector<std::string_view>& arguments) {
  Options options;
  std::string_view training_flag;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view flag = arguments[i];
    const auto value = [&] { return take_value(arguments, i); };
    if (flag == "--help") {
      options.help = true;
    } else if (flag == "--check") {
      options.check = true;
    } else if (flag == "--model") {
      options.model = value();
    } else if (flag == "--precision") {
      options.bfloat16 = is_second(flag, value(), "float32", "bfloat16");
    } else if (flag == "--threads") {
      options.threads = parse_number(flag, value(), 1);
    } else if (flag == "--seed") {
      options.seed = parse_number<std::int64_t>(flag, value(), 0);
    } else if (flag == "--prompt") {
      // Any text is a prompt, even one that is empty or starts with dashes.
      options.prompt = i + 1 < arguments.size() ? arguments[++i] : value();
    } else if (flag == "--tokens") {
      options.sampling.tokens = parse_number(flag, value(), 0);
    } else if (flag == "--temperature") {
      options.sampling.temperature = parse_real(flag, value());
    } else if (flag == "--top-k") {
      options.sampling.top_k = parse_number(flag, value(), 1);
    } else if (parse_training_option(flag, value, options.training)) {
      training_flag = flag;
    } else {
      throw std::invalid_argument(fmt::format("unknown option '{}'; --help lists the options", flag));
    }
  }
  if (options.help) return options;
  if (options.model.empty()) throw std::invalid_argument("--model is missing; scripts/gpt2 fetches one");
  if (!options.trains() && !training_flag.empty())
    throw std::invalid_argument(fmt::format("{} is for training, which needs --text", training_flag));
  if (find_invalid_utf8(options.prompt) != std::string::npos)
    throw std::invalid_argument("--prompt is not UTF-8");
  return options;
}

}  // namespace gpt2
