#pragma once

#include <fmt/format.h>
#include <tape/io.h>

#include <filesystem>
#include <string>

struct Data {
  tape::Tensor images;       // float32 [examples, 28, 28, 1], with about zero mean and unit variance
  tape::Tensor labels;       // int64 [examples]
  std::int64_t fingerprint;  // tells one data set from another
};

// `part` is "train" or "t10k".
inline Data load_data(const std::filesystem::path& folder, const std::string& part) {
  using namespace tape;
  const auto read = [&](const std::string& name) {
    return load_idx(folder / (std::filesystem::exists(folder / name) ? name : name + ".gz"));
  };
  const Tensor pixels = cast(read(part + "-images-idx3-ubyte"), DType::float32);
  const Tensor labels = cast(read(part + "-labels-idx1-ubyte"), DType::int64);
  const std::int64_t count = labels.size();
  if (count == 0 || labels.rank() != 1 || pixels.shape() != Shape{count, 28, 28}) {
    throw FileError(
        fmt::format("{}: the '{}' files must hold images of 28 by 28 pixels, and a label for each",
                    folder.string(), part));
  }
  const Tensor contents = cast(sum(pixels, {1, 2}), DType::int64) * 10 + labels;
  return {(expand_dims(pixels, -1) - 73) / 90, labels,
          sum(contents * arange(1, count + 1)).item<std::int64_t>()};
}
