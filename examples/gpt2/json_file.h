#pragma once

#include <fmt/format.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "files.h"

namespace gpt2 {

using Json = nlohmann::json;

// A file of settings, whose errors name the file and the setting. A name such as "model/type" is nested.
class JsonFile {
 public:
  explicit JsonFile(std::filesystem::path path) : path_(std::move(path)) {
    try {
      root_ = Json::parse(read_bytes(path_));
    } catch (const Json::exception& error) {
      refuse(fmt::format("it is not JSON: {}", error.what()));
    }
    if (!root_.is_object()) refuse("it is not a JSON object");
  }

  const Json& root() const { return root_; }

  // Null, if it is absent.
  const Json& operator[](const std::string& name) const {
    static const Json absent;
    const Json::json_pointer place("/" + name);
    return root_.contains(place) ? root_.at(place) : absent;
  }

  // Refuses a setting that has none of the values that this program implements.
  void require(const std::string& name, const std::vector<Json>& supported) const {
    for (const Json& value : supported) {
      if ((*this)[name] == value) return;
    }
    refuse(fmt::format("its {} is {:.80}, and only {} is supported", name, (*this)[name].dump(),
                       supported.front().dump()));
  }

  [[noreturn]] void refuse(std::string_view cause) const { refuse_file(path_, cause); }

 private:
  std::filesystem::path path_;
  Json root_;
};

}  // namespace gpt2
