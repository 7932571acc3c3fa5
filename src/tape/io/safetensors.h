// safetensors: the header's length in 8 bytes, the header in JSON, then the elements with no gaps.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tape/io/elements.h"
#include "tape/io/output_file.h"

namespace tape::detail::io {

using Metadata = std::map<std::string, std::string>;
inline constexpr std::string_view metadata_key = "__metadata__";
inline constexpr std::uint64_t max_json_bytes = 100'000'000;  // as in the format's own library
inline constexpr int max_json_nesting = 32;

struct SafetensorsEntry {
  std::string name;
  StoredArray array{};
  std::uint64_t begin = 0;  // counted from the end of the header
  std::uint64_t end = 0;
};

struct SafetensorsHeader {
  Metadata metadata;
  std::vector<SafetensorsEntry> entries{};
};

SafetensorsHeader parse_safetensors_header(std::string_view json);
std::string print_safetensors_header(const SafetensorsHeader& header);

bool looks_like_safetensors(std::string_view start);

// Two steps, so that the metadata can decide whether the tensors are read.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(const InputFile& file);

  const Metadata& metadata() const { return header_.metadata; }
  NamedTensors read_tensors() const;

 private:
  const InputFile& file_;
  SafetensorsHeader header_;
  std::uint64_t data_offset_ = 0;
};

void write_safetensors(OutputFile& file, const NamedTensors& tensors, const Metadata& metadata = {});

}  // namespace tape::detail::io
