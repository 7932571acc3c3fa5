#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "../common/arguments.h"

inline constexpr std::string_view help_text = R"(
Trains a network on Fashion-MNIST, and prints its accuracy on the test set.

  --model mlp|cnn    a perceptron (the default), or a DenseNet-style convolutional network
  --epochs N         passes over the training set (default 8)
  --threads N        default: the CPUs that the process may use, or TAPE_NUM_THREADS
  --device cpu|cuda  where to train (default cpu)
  --seed N           for the weights, the shuffling and dropout (default 1)
  --checkpoint FILE  saves there after each epoch, and resumes from there if the file exists
  --data DIR         the four IDX files, gzipped or not (default /usr/share/datasets/fashion-mnist)
  --help             prints this
)";

struct Options {
  bool help = false;
  bool cnn = false;
  bool cuda = false;
  int epochs = 8;
  int threads = 0;  // 0 keeps the library's default
  std::int64_t seed = 1;
  std::filesystem::path checkpoint;
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
};

inline Options parse_options(const std::vector<std::string_view>& arguments) {
  Options options;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view flag = arguments[i];
    const auto value = [&] { return take_value(arguments, i); };
    if (flag == "--help") {
      options.help = true;
    } else if (flag == "--model") {
      options.cnn = is_second(flag, value(), "mlp", "cnn");
    } else if (flag == "--device") {
      options.cuda = is_second(flag, value(), "cpu", "cuda");
    } else if (flag == "--epochs") {
      options.epochs = parse_number(flag, value(), 1);
    } else if (flag == "--threads") {
      options.threads = parse_number(flag, value(), 1);
    } else if (flag == "--seed") {
      options.seed = parse_number<std::int64_t>(flag, value(), 0);
    } else if (flag == "--checkpoint") {
      options.checkpoint = value();
    } else if (flag == "--data") {
      options.data = value();
    } else {
      throw std::invalid_argument(fmt::format("unknown option '{}'; --help lists the options", flag));
    }
  }
  return options;
}
