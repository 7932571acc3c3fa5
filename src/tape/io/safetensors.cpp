#include "tape/io/safetensors.h"

#include <algorithm>
#include <tuple>
#include <unordered_set>

#include "tape/io/diagnostics.h"

namespace tape::detail::io {
namespace {

constexpr std::size_t safetensors_length_bytes = 8;

void check_safetensors_header_size(std::uint64_t bytes) {
  if (bytes > max_json_bytes)
    refuse("its header of {} bytes is above the limit of {}", bytes, max_json_bytes);
}

// Every byte must belong to exactly one tensor, so the tensors together are no larger than the file.
void check_safetensors_layout(const std::vector<SafetensorsEntry>& by_offset, std::uint64_t data_bytes) {
  std::unordered_set<std::string_view> names;
  std::uint64_t used = 0;
  for (const SafetensorsEntry& entry : by_offset) {
    if (!names.insert(entry.name).second) refuse("it has the name {} twice", excerpt(entry.name));
    about_tensor(entry.name, [&] {
      if (entry.end < entry.begin || entry.end - entry.begin != entry.array.bytes()) {
        refuse("{} {} takes {} bytes, but its offsets are {} and {}", entry.array.type->safetensors_name,
               entry.array.extents, entry.array.bytes(), entry.begin, entry.end);
      }
      if (entry.begin < used) refuse("it overlaps another");
      if (entry.begin > used) refuse("the {} bytes before it belong to no tensor", entry.begin - used);
    });
    used = entry.end;
  }
  require_bytes(used, data_bytes);
  if (used < data_bytes) refuse("it is {} bytes longer than its header says", data_bytes - used);
}

}  // namespace

// The format has no magic number, and a header's length can spell that of any other.
bool looks_like_safetensors(std::string_view start) {
  if (start.size() <= safetensors_length_bytes) return false;
  const bool plausible_length = decode_unsigned(start.substr(4, 4)) == 0;
  const char first = start[safetensors_length_bytes];
  const bool is_space = std::string_view(" \t\r\n").find(first) != std::string_view::npos;
  const bool is_text = std::ranges::all_of(start.substr(0, safetensors_length_bytes),
                                           [](char byte) { return byte >= '\t' && byte <= '~'; });
  return (first == '{' && !is_text) || (plausible_length && is_space);
}

SafetensorsReader::SafetensorsReader(const InputFile& file) : file_(file) {
  FileRange stream(file);
  const std::uint64_t header_bytes = stream.read_unsigned(safetensors_length_bytes);
  check_safetensors_header_size(header_bytes);
  header_ = parse_safetensors_header(stream.read_string(header_bytes));
  data_offset_ = safetensors_length_bytes + header_bytes;
  std::ranges::sort(header_.entries, {},
                    [](const SafetensorsEntry& entry) { return std::pair(entry.begin, entry.end); });
  check_safetensors_layout(header_.entries, stream.left());
}

NamedTensors SafetensorsReader::read_tensors() const {
  FileRange data(file_, data_offset_, file_.size() - data_offset_);
  NamedTensors tensors;
  for (const SafetensorsEntry& entry : header_.entries)
    tensors[entry.name] = about_tensor(entry.name, [&] { return read_elements(data, entry.array); });
  return tensors;
}

void write_safetensors(OutputFile& file, const NamedTensors& tensors, const Metadata& metadata) {
  check_savable(tensors);
  SafetensorsHeader header{metadata};
  for (const auto& [name, tensor] : tensors) {
    if (name == metadata_key) refuse("safetensors keeps the name '{}' for itself", name);
    header.entries.push_back(
        {name, {&stored_type(tensor.dtype()), {tensor.shape().begin(), tensor.shape().end()}}});
  }
  // Wide elements first, after a padded header: then all are aligned for readers that map the file.
  std::ranges::sort(header.entries, [](const SafetensorsEntry& a, const SafetensorsEntry& b) {
    return std::tie(b.array.type->bytes, a.name) < std::tie(a.array.type->bytes, b.name);
  });
  std::uint64_t used = 0;
  for (SafetensorsEntry& entry : header.entries) {
    entry.begin = used;
    entry.end = used += entry.array.bytes();
  }
  std::string json = print_safetensors_header(header);
  json.append((8 - json.size() % 8) % 8, ' ');
  check_safetensors_header_size(json.size());

  file.write(little_endian(json.size(), safetensors_length_bytes));
  file.write(json);
  for (const SafetensorsEntry& entry : header.entries)
    file.write(ElementBytes(tensors.at(entry.name)).bytes());
}

}  // namespace tape::detail::io
