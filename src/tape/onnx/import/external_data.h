// Tensors that a model keeps in other files.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <tuple>

#include "tape/io/elements.h"

namespace tape::detail::importer {

class ExternalData {
 public:
  explicit ExternalData(const std::filesystem::path& model) : model_(model) {}

  // `entries` are the tensor's: a location, and perhaps an offset and a length.
  Tensor read(const std::map<std::string, std::string>& entries, const io::StoredArray& array);

 private:
  struct File {
    std::uint64_t bytes_read = 0;
    std::map<std::tuple<std::uint64_t, std::uint64_t, const io::StoredType*>, Tensor> ranges;
  };
  std::filesystem::path resolve(const std::string& location) const;

  std::filesystem::path model_;
  std::map<std::filesystem::path, File> files_;
};

}  // namespace tape::detail::importer
