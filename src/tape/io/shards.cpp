#include "tape/io/shards.h"

#include <nlohmann/json.hpp>

#include <set>

#include "tape/io/diagnostics.h"
#include "tape/io/safetensors.h"

namespace tape::detail::io {
namespace {

using WeightMap = std::map<std::string, std::string>;

// From the parser's events, so that no document is built and a repeated name is seen.
WeightMap parse_weight_map(const std::string& json) {
  using Event = nlohmann::json::parse_event_t;
  WeightMap shard_of;
  std::string section, name;
  const auto take = [&](int depth, Event event, nlohmann::json& value) {
    if (depth > max_json_nesting) refuse("it is nested deeper than the limit of {}", max_json_nesting);
    if (event == Event::key) {
      (depth == 1 ? section : name) = value.get<std::string>();
      return section == "weight_map";
    }
    if (section != "weight_map" || depth == 0 || event == Event::object_end) return true;
    if (depth == 1 && event == Event::object_start) return true;
    if (depth == 1 || !value.is_string()) refuse("its weight_map is not an object of file names");
    if (!shard_of.emplace(name, value.get<std::string>()).second)
      refuse("it has the name {} twice", excerpt(name));
    check_tensor_count(shard_of.size());
    return true;
  };
  try {
    if (!nlohmann::json::parse(json, take).contains("weight_map"))
      refuse("it is JSON, but has no weight_map, as the index of a model in shards does");
  } catch (const nlohmann::json::exception& error) {
    refuse("it is not valid JSON: {}", excerpt(error.what()));
  }
  return shard_of;
}

}  // namespace

// A safetensors file may start with a brace too, but the length that it starts with has bytes of zero.
bool looks_like_shard_index(std::string_view start) {
  const std::size_t first = start.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return first != std::string_view::npos && start[first] == '{' && start.find('\0') == std::string_view::npos;
}

NamedTensors read_shards(const InputFile& index, const std::filesystem::path& folder,
                         NamedTensors (*read_shard)(const InputFile&)) {
  if (index.size() > max_json_bytes) refuse("it is above the limit of {} bytes for an index", max_json_bytes);
  const WeightMap shard_of = parse_weight_map(FileRange(index).read_string(index.size()));
  std::map<std::string, std::set<std::string>> names_in;
  for (const auto& [name, shard] : shard_of) names_in[shard].insert(name);

  NamedTensors tensors;
  const auto for_each_shard = [&](const auto& use) {
    for (const auto& [shard, names] : names_in) {
      try {
        use(InputFile(folder / path_within_folder(shard)), names);
      } catch (const FileError& error) {
        refuse("shard {}: {}", excerpt(shard), error.what());
      }
    }
  };
  // A download that is not whole is told before gigabytes are read.
  for_each_shard([](const InputFile&, const std::set<std::string>&) {});
  for_each_shard([&](const InputFile& file, const std::set<std::string>& names) {
    NamedTensors held = read_shard(file);
    for (const std::string& name : names) {
      if (!held.contains(name)) refuse("it lacks the tensor {}", excerpt(name));
    }
    for (auto& [name, tensor] : held) {
      if (shard_of.contains(name) && !names.contains(name)) continue;
      if (!tensors.emplace(name, std::move(tensor)).second)
        refuse("another shard has the tensor {} too, and the index names neither", excerpt(name));
    }
  });
  return tensors;
}

}  // namespace tape::detail::io
